import io
import struct
import zlib

import numpy as np
import pytest
from helpers import picture, save
from PIL import Image, ImageCms, ImageOps

from tfnoise.api import DataSettings, open_dataset
from tfnoise.data.images import BadImage, ResizeRule, open_image, view
from tfnoise.probes.prediction import _pixels

RULE = ResizeRule(32, 32)
UPRIGHT = picture(0, (32, 32))
GREY = UPRIGHT.convert("L")


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def seen(content, rule=RULE):
    return rule.crop(view(open_image(io.BytesIO(content)), rule).scaled).astype(int)


def rotated(kind, **options):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    return encoded(UPRIGHT.transpose(Image.Transpose.ROTATE_90), kind, exif=exif.tobytes(), **options)


FILES = {
    "cmyk": (lambda: encoded(UPRIGHT.convert("CMYK"), "JPEG", quality=98), UPRIGHT),
    "grey": (lambda: encoded(GREY, "PNG"), GREY),
    "palette": (lambda: encoded(UPRIGHT.quantize(256), "GIF"), UPRIGHT.quantize(256)),
    "16-bit": (lambda: encoded(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG"), GREY),
    "float": (lambda: encoded(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"), GREY),
    "rotated jpeg": (lambda: rotated("JPEG", quality=98, subsampling=0), UPRIGHT),
    "rotated heic": (lambda: rotated("HEIF", quality=-1, chroma=444), UPRIGHT),
    "rotated tiff": (lambda: rotated("TIFF"), UPRIGHT),
    "avif": (lambda: encoded(UPRIGHT, "AVIF", quality=100, subsampling="4:4:4"), UPRIGHT),
    "webp": (lambda: encoded(UPRIGHT, "WEBP", lossless=True), UPRIGHT),
    "bmp": (lambda: encoded(UPRIGHT, "BMP"), UPRIGHT),
    "broken exif": (
        lambda: encoded(UPRIGHT, "JPEG", quality=98, subsampling=0, dpi=(72, 72), exif=b"Exif\0\0garbage!garbage"),
        UPRIGHT,
    ),
    "broken profile": (lambda: encoded(UPRIGHT, "PNG", icc_profile=b"nonsense"), UPRIGHT),
}


@pytest.mark.parametrize("kind", FILES)
def test_pixels_are_what_a_viewer_shows(kind):
    content, expected = FILES[kind]
    assert np.abs(seen(content()) - np.asarray(expected.convert("RGB"))).mean() < 2


def test_baking_gives_the_same_pixels_whatever_the_extension(tmp_path):
    for index, (content, _) in enumerate(FILES.values()):
        path = tmp_path / "source" / "ab"[index % 2] / f"{index}.JPG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content())
    train = open_dataset(DataSettings(source=tmp_path / "source", test_fraction=0)).train
    assert len(train) == len(FILES)
    for name, pixels in zip(train.ids, train.pixels(), strict=True):
        np.testing.assert_array_equal(pixels, seen((tmp_path / "source" / name).read_bytes()))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(UPRIGHT, "PNG", exif=exif)
    np.testing.assert_array_equal(seen(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def test_a_colour_profile_is_applied():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]  # a space whose first channel is blue
    shown = seen(encoded(Image.new("RGB", (32, 32), (255, 0, 0)), "PNG", icc_profile=bytes(profile)))
    np.testing.assert_allclose(shown[0, 0], [0, 0, 255], atol=2)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_hidden_colours_never_show(mode):
    image = picture(1, (64, 64)).convert(mode)
    if mode == "P":
        image.paste(7, (0, 0, 64, 64))
        image.info["transparency"] = 7
    else:
        image.putalpha(0)
    assert (seen(encoded(image, "PNG")) == 255).all()


def test_half_transparency_is_blended_on_white():
    np.testing.assert_allclose(
        seen(encoded(Image.new("RGBA", (32, 32), (0, 100, 200, 128)), "PNG"))[0, 0], [127, 177, 227], atol=1
    )


def test_fifty_megapixels():
    huge = encoded(UPRIGHT.resize((7100, 7100), Image.Resampling.NEAREST), "JPEG")
    assert np.abs(seen(huge) - np.asarray(UPRIGHT)).mean() < 4


def test_a_strip_of_one_pixel_does_not_fill_the_memory():
    strip = view(
        open_image(io.BytesIO(encoded(Image.new("RGB", (500_000, 1), "red"), "PNG"))), ResizeRule.square(224)
    ).scaled
    assert strip.size == (1024, 256)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(side):
    content = bytearray(encoded(GREY, "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(BadImage, match="limit of 120 megapixels"):
        open_image(io.BytesIO(content))


@pytest.mark.parametrize(
    ("sizes", "rule"),
    [
        ([(28, 28)] * 3, ResizeRule(28, 28)),
        ([(100, 40)] * 3, ResizeRule(40, 100)),
        ([(4000, 3000), (500, 375), (30, 30)], ResizeRule(224, 224, 0.875)),
        ([(128, 128)] * 3, ResizeRule(112, 112, 0.875)),
    ],
)
def test_sizes_are_chosen_without_a_flag(sizes, rule):
    assert ResizeRule.suiting(sizes, 8) == rule


def test_photos_are_scaled_once_and_stay_encoded(tmp_path):
    for index, size in enumerate([(900, 600), (400, 1000), (341, 256), (60, 50)]):
        save(picture(index, size), tmp_path / "source" / "ab"[index % 2] / f"{index}.jpg")
    train = open_dataset(DataSettings(source=tmp_path / "source", test_fraction=0)).train
    stored = dict(zip(train.ids, train.stored(), strict=True))
    assert [Image.open(io.BytesIO(stored[name])).size for name in ("a/0.jpg", "b/1.jpg")] == [(384, 256), (256, 640)]
    assert stored["a/2.jpg"] == (tmp_path / "source" / "a" / "2.jpg").read_bytes()
    for name, pixels in zip(train.ids, train.pixels(), strict=True):
        assert np.abs(pixels - seen((tmp_path / "source" / name).read_bytes(), train.rule)).mean() < 1.5
        np.testing.assert_array_equal(pixels, _pixels(tmp_path / "source" / name, train.rule))  # as predict reads it
