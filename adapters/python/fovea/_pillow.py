"""Pillow's images to the pixels that the library would decode from their files."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fovea._arrays import check_size, to_8_bits
from fovea._errors import PictureError

# For each EXIF orientation: whether to exchange the axes, then the steps down and across.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_FAULTS = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)


def _orientation(image: Image.Image) -> Any:
    """From EXIF alone, where `getexif` would also read XMP. Pillow has turned a TIFF already."""
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif") or b"")
        return exif.get(ExifTags.Base.Orientation)
    except _FAULTS:
        return None


def _upright(pixels: NDArray[np.uint8], orientation: Any) -> NDArray[np.uint8]:
    exchanged, down, across = _TURNS.get(orientation, (False, 1, 1))
    return (pixels.swapaxes(0, 1) if exchanged else pixels)[::down, ::across]


def _deep_grey(image: Image.Image) -> NDArray[np.uint8]:
    """Pillow's own conversion would clip these at 255."""
    samples = np.asarray(image)
    if samples.min() < 0 or samples.max() > 65535:
        raise PictureError("an image of mode I is read as 16-bit grey, and this one passes 0..65535")
    grey = to_8_bits(samples)
    if "transparency" in image.info:
        grey[samples == image.info["transparency"]] = 255
    return grey


def _premultiplied_over_white(image: Image.Image) -> NDArray[np.uint8]:
    samples = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
    colour, alpha = samples[..., :-1], samples[..., -1:]
    return (np.minimum(colour, alpha) + (255 - alpha)).astype(np.uint8)


def _samples(image: Image.Image) -> NDArray[np.uint8]:
    if image.mode == "F":
        raise PictureError("an image of mode F has no known range; scale it to 0..255 and convert it to L")
    if image.mode.startswith("I"):
        return _deep_grey(image)
    if image.mode in ("La", "RGBa"):
        return _premultiplied_over_white(image)
    if image.mode in ("L", "LA", "RGB", "RGBA") and "transparency" not in image.info:
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def pixels_of_image(image: Image.Image) -> NDArray[np.uint8]:
    check_size(*image.size)
    try:
        image.load()
        return _upright(_samples(image), _orientation(image))
    except (*_FAULTS, AssertionError) as error:  # the last for an image whose file was closed
        raise PictureError(f"Pillow cannot read the image: {str(error) or 'its file is closed'}") from error
