"""Our networks as a Keras user would write them, from stock layers and `keras.applications`."""

from collections.abc import Callable
from functools import partial

import keras
from keras import KerasTensor, layers


def network(model: str, image_shape: tuple[int, ...], classes: int, tensor_head: bool) -> keras.Model:
    images = keras.Input(image_shape)
    features = _BACKBONES[model](images)
    return keras.Model(images, decoder(features) if tensor_head else layers.Dense(classes)(features))


def decoder(features: KerasTensor) -> KerasTensor:
    maps = layers.Reshape((1, 1, 64))(layers.Dense(64)(layers.LeakyReLU(0.01)(layers.BatchNormalization()(features))))
    for filters, stride, padding in ((64, 1, "valid"), (32, 2, "same"), (16, 2, "same"), (8, 2, "same")):
        maps = layers.LeakyReLU(0.01)(
            layers.BatchNormalization()(layers.Conv2DTranspose(filters, 4, stride, padding)(maps))
        )
    return layers.Conv2DTranspose(1, 4, 2, "same")(maps)


def _conv_norm(maps: KerasTensor, filters: int, size: int = 3, stride: int = 1) -> KerasTensor:
    return layers.BatchNormalization()(layers.Conv2D(filters, size, stride, "same", use_bias=False)(maps))


def _vgg19(maps: KerasTensor) -> KerasTensor:
    for filters, depth in ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4)):
        for _ in range(depth):
            maps = layers.ReLU()(_conv_norm(maps, filters))
        maps = layers.MaxPooling2D()(maps)
    return layers.Flatten()(maps)


def _small_resnet(blocks: int, maps: KerasTensor) -> KerasTensor:
    maps = layers.ReLU()(_conv_norm(maps, 16))
    for filters in (16, 32, 64):
        for _ in range(blocks):
            stride = 1 if maps.shape[-1] == filters else 2
            branch = _conv_norm(layers.ReLU()(_conv_norm(maps, filters, stride=stride)), filters)
            maps = layers.ReLU()(branch + (maps if stride == 1 else _conv_norm(maps, filters, 1, stride)))
    return layers.GlobalAveragePooling2D()(maps)


def _fast(images: KerasTensor) -> KerasTensor:
    maps = layers.Conv2D(24, 2, activation="relu", use_bias=False, trainable=False)(images)
    for filters in (32, 128, 192):
        maps = layers.MaxPooling2D(padding="same")(layers.Conv2D(filters, 3, 1, "same", use_bias=False)(maps))
        maps = layers.ReLU()(layers.BatchNormalization(scale=False)(maps))
        maps = layers.ReLU()(_conv_norm(maps, filters))
    return layers.GlobalMaxPooling2D()(maps)


def _vgg19_imagenet(images: KerasTensor) -> KerasTensor:
    whole = keras.applications.VGG19(weights=None)
    return keras.Model(whole.input, whole.layers[-2].output)(images)


_BACKBONES: dict[str, Callable[[KerasTensor], KerasTensor]] = {
    "fast": _fast,
    "vgg19": _vgg19,
    "resnet20": partial(_small_resnet, 3),
    "resnet110": partial(_small_resnet, 18),
    "resnet50": lambda images: keras.applications.ResNet50(False, None, pooling="avg")(images),
    "densenet121": lambda images: keras.applications.DenseNet121(False, None, pooling="avg")(images),
    "vgg19_imagenet": _vgg19_imagenet,
}
