"""Frames to an MP4, a GIF or numbered PNG files."""

import itertools
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from numbers import Real
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bayestream._core.errors import SettingError
from bayestream._core.files import atomic_write

# A GIF times frames in hundredths of a second, and browsers slow down any shorter than two.
_FPS, _DPI = (0.1, 50), (20, 600)
_HOLD_SECONDS = 2
# For each format, what each run of ffmpeg does with the frames.
_PASSES = {
    # Players need an even width and height, and this layout of colour.
    ".mp4": [
        f"-vf tpad=stop_mode=clone:stop_duration={_HOLD_SECONDS},pad=ceil(iw/2)*2:ceil(ih/2)*2"
        ":color=white -c:v libx264 -crf 18 -pix_fmt yuv420p -movflags +faststart film.mp4"
    ],
    # One palette for the whole film does not flicker, and flat colours need no dithering.
    ".gif": [
        "-vf palettegen=max_colors=128 -update 1 palette.png",
        f"-i palette.png -lavfi paletteuse=dither=none -final_delay {100 * _HOLD_SECONDS} film.gif",
    ],
}


class Film:
    """Where and how frames are written. Nothing is replaced until all of them are drawn."""

    def __init__(self, path: Path, fps: float, dpi: float) -> None:
        self._suffix = path.suffix.lower()
        if self._suffix not in (*_PASSES, ".png"):
            raise SettingError(f"{path}: a film's name ends in .mp4, .gif or, for frames, .png.")
        if not path.parent.is_dir():
            raise SettingError(f"{path}: there is no folder {str(path.parent)!r} to write it in.")
        for name, value, (least, most) in [("fps", fps, _FPS), ("dpi", dpi, _DPI)]:
            if not isinstance(value, Real) or not least <= float(value) <= most:
                raise SettingError(f"{name} is from {least} to {most}; got {value!r:.80}.")
        self._path, self._fps, self._dpi = path, fps, dpi
        self._encoder = None if self._suffix == ".png" else _ffmpeg()

    def write(self, figure: Figure, redraws: Iterable[object]) -> list[Path]:
        """Take a frame at each step of `redraws`, and return the files written."""
        # A user's "tight" setting would crop each frame to its own size.
        with tempfile.TemporaryDirectory() as name, rc_context({"savefig.bbox": None}):
            # Frames wait on disk, so memory stays flat.
            folder, drafts = Path(name), {}
            for number, _ in enumerate(redraws, 1):
                draft = drafts[self._frame_path(number)] = folder / f"{number}.png"
                figure.savefig(draft, dpi=self._dpi, transparent=False)
            if self._encoder:
                drafts = {self._path: self._encode(self._encoder, folder)}
            for path, draft in drafts.items():
                with draft.open("rb") as source, atomic_write(path) as file:
                    shutil.copyfileobj(source, file)
        if not self._encoder:
            # The end of a longer film of this name would pass for the end of this one.
            later = map(self._frame_path, itertools.count(len(drafts) + 1))
            for stale in itertools.takewhile(Path.is_file, later):
                stale.unlink()
        return list(drafts)

    def _frame_path(self, number: int) -> Path:
        return self._path.with_stem(f"{self._path.stem}-{number:04}")

    def _encode(self, encoder: str, folder: Path) -> Path:
        for options in _PASSES[self._suffix]:
            arguments = f"-nostdin -v error -framerate {self._fps} -i %d.png {options}".split()
            result = subprocess.run([encoder, *arguments], cwd=folder, capture_output=True)
            if result.returncode:
                cause = result.stderr.decode(errors="replace").strip()
                raise OSError(f"ffmpeg could not write {self._path}: {cause}")
        return folder / f"film{self._suffix}"


def _ffmpeg() -> str:
    """The program that comes inside imageio-ffmpeg, so that the system needs none."""
    try:
        import imageio_ffmpeg

        return str(imageio_ffmpeg.get_ffmpeg_exe())
    except (ImportError, RuntimeError) as error:
        raise SettingError(
            'Films need imageio-ffmpeg. In a clone of bayestream, run: pip install ".[plot]"'
        ) from error
