import numpy as np
import pytest
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st

from tfnoise.checks.confidence import fit_scale, softmax
from tfnoise.data.images import ResizeRule
from tfnoise.models import convolution, layers
from tfnoise.models.backbones.fast import Whitening
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.heads import OneHotHead, TensorHead
from tfnoise.runtime.backend import keras, tf
from tfnoise.settings.choices import NETWORKS
from tfnoise.settings.targets import SHAPES

SEED = tf.zeros([2], tf.int64)


def normal(seed, *shape):
    return tf.constant(np.random.default_rng(seed).normal(size=shape), tf.float32)


def with_gradients(function, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    return [output, *tape.gradient(output, list(inputs), tf.cast(normal(99, *output.shape), output.dtype))]


def assert_close(ours, theirs, tolerance=2e-5):
    for one, other in zip(ours, theirs, strict=True):
        assert np.linalg.norm(tf.cast(one, tf.float32) - other) <= tolerance * np.linalg.norm(other)


def count(weights):
    return sum(int(np.prod(weight.shape)) for weight in weights)


@pytest.mark.parametrize("by_axis", [False, True])
@given(st.integers(1, 16), st.integers(1, 16))
def test_winograd_equals_convolution_in_values_and_gradients(by_axis, height, width):
    inputs = normal(0, 3, height, width, 5), normal(1, 3, 3, 5, 4)
    assert_close(
        with_gradients(lambda x, w: convolution.winograd(x, w, by_axis), *inputs),
        with_gradients(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), *inputs),
    )


@pytest.mark.parametrize("side", [2, 4, 7, 8])
def test_winograd_in_bfloat16_stays_within_the_stated_error(side):
    inputs = normal(0, 8, side, side, 64), normal(1, 3, 3, 64, 64)
    ours = with_gradients(convolution.winograd, *(tf.cast(one, tf.bfloat16) for one in inputs))
    assert_close(ours, with_gradients(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), *inputs), 0.025)


@pytest.mark.parametrize(
    ("size", "stride", "side"), [(3, 2, 8), (3, 2, 7), (7, 2, 12), (7, 2, 9), (1, 2, 8), (1, 2, 7), (1, 1, 5)]
)
def test_strided_convolutions_pad_both_sides(size, stride, side):
    def plain(images, kernel):
        return tf.nn.conv2d(images, kernel, 1, "SAME")[:, ::stride, ::stride]

    inputs = normal(0, 2, side, side, 3), normal(1, size, size, 3, 4)
    assert_close(
        with_gradients(lambda x, w: convolution.convolve(x, w, stride), *inputs), with_gradients(plain, *inputs)
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("training", [False, True])
def test_the_decoder_equals_stock_keras_layers(shape, training, monkeypatch):
    # At the real function's bend, rounding decides the gradient.
    monkeypatch.setattr(tf.nn, "leaky_relu", lambda x, leak: leak * x + tf.nn.softplus(x))
    head = TensorHead(np.random.default_rng(0), 10, np.zeros((2, *shape)))
    for index, weight in enumerate(head.weights):
        if len(weight.shape) == 1:
            weight.assign(1 + 0.2 * normal(index, *weight.shape))

    def norm(ours):
        stock = keras.layers.BatchNormalization(epsilon=1e-5)
        stock.build((None, ours.offset.shape[0]))
        stock.set_weights([ours.scale, ours.offset, ours.mean, ours.variance])
        return lambda x: tf.nn.leaky_relu(
            tf.reshape(stock(tf.reshape(x, [-1, x.shape[-1]]), training=training), x.shape), 0.01
        )

    def plain(features, *kernels):
        maps = head.dense(norm(head.norm)(features))[:, None, None]
        for index, (layer, kernel) in enumerate(zip(head.decoder, kernels, strict=True)):
            stride, padding = (2, "same") if index else (1, "valid")
            maps = keras.ops.conv_transpose(maps, tf.transpose(kernel, [0, 1, 3, 2]), stride, padding) + layer.bias
            maps = norm(layer.norm)(maps) if layer.norm else maps
        return maps

    def ours(features, *_):
        with layers.training_pass(head, SEED):
            return head(features, training=training)

    inputs = normal(0, 4, 10), *(layer.kernel.value for layer in head.decoder)
    assert_close(with_gradients(ours, *inputs), with_gradients(plain, *inputs), 1e-3)


def test_batch_norm_with_a_bias_trains_and_folds_as_defined():
    norm = layers.BatchNorm("bn", 4)
    conv = layers.Conv("conv", normal(0, 3, 3, 2, 4).numpy(), bias=True, norm=norm)
    for index, weight in enumerate((conv.bias, norm.scale, norm.offset, norm.mean, norm.variance)):
        weight.assign(1 + 0.3 * normal(index, 4))
    images = normal(9, 5, 6, 6, 2)
    maps = (tf.nn.conv2d(images, conv.kernel, 1, "SAME") + conv.bias).numpy()

    def normalised(mean, variance):
        return (maps - mean) / np.sqrt(variance + 1e-5) * norm.scale.numpy() + norm.offset.numpy()

    assert_close([conv(images)], [normalised(norm.mean.numpy(), norm.variance.numpy())])
    before, batch = (norm.mean.numpy(), norm.variance.numpy()), (maps.mean((0, 1, 2)), maps.var((0, 1, 2), ddof=1))
    with layers.training_pass(conv, SEED) as scope:
        assert_close([conv(images, training=True)], [normalised(maps.mean((0, 1, 2)), maps.var((0, 1, 2)))])
    assert_close(map(scope.get_current_value, (norm.mean, norm.variance)), batch)
    conv(images, training=True)  # as Keras's `fit` calls it
    assert_close([norm.mean, norm.variance], 0.9 * np.array(before) + 0.1 * np.array(batch))


def test_losses_and_scores_follow_their_definitions():
    codebook, outputs, labels = (
        200 + 2 * normal(0, 5, 64, 64, 1),
        200 + 2 * normal(1, 6, 64, 64, 1),
        tf.constant([0, 1, 2, 3, 4, 0]),
    )
    head = TensorHead(np.random.default_rng(0), 4, codebook.numpy())
    flat = tf.reshape(tf.gather(codebook, labels), [6, -1])
    assert_close(
        with_gradients(lambda x: head.loss(x, labels), outputs),
        with_gradients(lambda x: keras.losses.huber(flat, tf.reshape(x, [6, -1])), outputs),
    )
    errors = np.square(outputs.numpy()[:, None].astype(float) - codebook.numpy()).mean(axis=(2, 3, 4))
    np.testing.assert_array_equal(np.argsort(-head.scores(outputs)), np.argsort(errors))
    logits = normal(2, 6, 5)
    expected = keras.losses.categorical_crossentropy(
        tf.one_hot(labels, 5), logits, from_logits=True, label_smoothing=0.2
    )
    assert_close([OneHotHead(np.random.default_rng(0), 4, 5).loss(logits, labels, 0.2)], [expected])


@pytest.mark.parametrize("channels", [1, 3])
def test_whitening_is_the_same_in_training_and_scoring_precision(channels):
    images = np.stack(
        [picture(seed, (32, 32)).convert("L" if channels == 1 else "RGB").convert("RGB") for seed in range(20)]
    )
    images = (images / 64 - 2).astype(np.float32)  # exact in bfloat16
    whitening = Whitening()
    whitening.adapt(images)
    exact = whitening(tf.constant(images)).numpy()
    assert_close([whitening(tf.cast(images, tf.bfloat16))], [exact], 0.005)
    assert exact.std(axis=(0, 1, 2)).min() > 0.01


def test_calibration_recovers_a_known_scale():
    random = np.random.default_rng(0)
    scores = random.normal(size=(20_000, 5))
    labels = (3 * scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_scale(scores, labels, len(labels)) == pytest.approx(3, rel=0.04)
    perfect = np.eye(5)[labels[:100]]
    assert 0.98 < softmax(perfect * fit_scale(perfect, labels[:100], 100)).max() < 0.999


@pytest.mark.parametrize(("channels", "expected"), [(1, 109_033), (3, 435_667)])
def test_decoder_parameter_counts(channels, expected):
    head = TensorHead(np.random.default_rng(0), 4, np.zeros((2, 64, 64, channels)))
    assert count(weight for layer in head.decoder for weight in layer.trainable_weights) == expected


PARAMETERS = {
    "fast": 9 * (24 * 32 + 32 * 32 + 32 * 128 + 128 * 128 + 128 * 192 + 192 * 192) + 2 * (32 + 128 + 192),
    "resnet20": 272_474 - 650,  # the usual count with projection shortcuts, less its head for ten classes
    "vgg19": 20_035_392,
    "resnet110": 1_730_064,
    "resnet18": 11_689_512,
    "resnet26": 15_995_176,
    "resnet50": 25_557_032,
    "vgg19_imagenet": 143_667_240,
    "densenet121": 7_978_856,
}


@pytest.mark.parametrize("model", PARAMETERS)
def test_networks_have_the_published_size_named_blocks_and_take_any_image(model):
    classifier = Classifier(Blueprint(model, tuple(map(str, range(1000))), ResizeRule(32, 32)))
    counted = classifier if NETWORKS[model].recipe == "imagenet" else classifier.backbone
    assert count(counted.trainable_weights) == PARAMETERS[model]
    assert len(classifier.named_weights()) == len(classifier.weights)
    for height, width in ((8, 8), (28, 45), (97, 97)):
        outputs = classifier.activations(tf.ones([1, height, width, 3]))
        assert {"block1", "block2"} < outputs.keys() and outputs["features"].shape == (1, classifier.backbone.width)
        assert np.isfinite(outputs["features"]).all()


@pytest.mark.parametrize("codebook", [None, normal(0, 3, 64, 64, 1).numpy()], ids=["one-hot", "tensor"])
def test_fixed_weights_give_the_same_scores_and_gradients(codebook):
    classifier, images = (
        Classifier(Blueprint("resnet20", tuple("abc"), ResizeRule(16, 16)), codebook),
        normal(1, 2, 16, 16, 3),
    )
    with convolution.fixed_weights():
        fixed = tf.function(lambda batch: with_gradients(classifier, batch)).get_concrete_function(images)
    assert not any(op.type == "Rsqrt" for op in fixed.graph.get_operations())
    assert_close(fixed(images), with_gradients(classifier, images), 1e-3)


@pytest.mark.parametrize("count", [0, 1, 2, 3])
@pytest.mark.parametrize("is_traced", [False, True])
def test_a_lone_image_gets_a_twin_that_changes_neither_result_nor_gradient(count, is_traced):
    def twinned(batch):
        return convolution.never_alone(lambda seen: (seen**2, tf.fill([tf.shape(seen)[0]], tf.shape(seen)[0])), batch)

    batch = normal(0, count, 4)
    with tf.GradientTape() as tape:
        tape.watch(batch)
        squares, sizes = (tf.function(twinned, [tf.TensorSpec([None, 4])]) if is_traced else twinned)(batch)
    assert sizes.numpy().tolist() == [max(2, count)] * count
    np.testing.assert_allclose(squares, batch**2, rtol=1e-6)
    np.testing.assert_allclose(tape.gradient(squares, batch), 2 * batch, rtol=1e-6)
