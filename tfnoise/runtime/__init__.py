"""What every other package needs: errors, messages, and TensorFlow loaded quietly."""
