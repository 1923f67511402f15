"""The system prompt and the tools that the bash loop and the RL environment offer, and image reading."""

import io
import shlex

import hab

SYSTEM_PROMPT = """\
You are working on a task by yourself, in a Linux machine with no network. Nobody can answer questions.

Use the tools to look at the files and do the work. You may make several tool calls in one turn; they run in order. \
Long output is cut, and old output may later be removed from this conversation, so keep what you will need in files.

Only what you leave on the machine counts. When the task is done, reply without calling a tool."""

BASH = hab.Tool(
    "bash",
    "Run a command in a new bash shell and get its output. Files last between calls; variables and `cd` do not.",
    {
        "type": "object",
        "properties": {"command": {"type": "string", "description": "The command. It gets no standard input."}},
        "required": ["command"],
    },
)
WRITE_SUBMISSION = hab.Tool(
    "write_submission",
    "Write your answer to the file that the task names, replacing what is there.",
    {
        "type": "object",
        "properties": {"content": {"type": "string", "description": "The whole text of the file."}},
        "required": ["content"],
    },
)
VIEW_IMAGE = hab.Tool(
    "view_image",
    "Look at a PNG, JPEG, GIF or WebP file. To see a scan or any other format, first save it as one of these.",
    {
        "type": "object",
        "properties": {"path": {"type": "string", "description": "The path of the file."}},
        "required": ["path"],
    },
)


#: The strictest provider limits. Anthropic accepts 5 MB of base64 per image and 32 MB per request, and requires smaller
#: images in a request that has more than 20.
MAX_IMAGE_BYTES = 3_750_000
MAX_IMAGE_SIDE = 8_000
MAX_IMAGES_IN_CONTEXT = 20
MAX_BYTES_IN_CONTEXT = 20_000_000

_MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
#: Scans and slides count too, since an agent renders them to look at them.
_IMAGE_SUFFIXES = "png jpg jpeg gif webp bmp tif tiff jp2 dcm dicom nii nii.gz nrrd mha mhd svs ndpi mrxs scn"
#: Folders to skip, since installed software includes icons and test pictures.
_SKIPPED = (
    *(f"-path /{name}" for name in ("dev", "etc", "lib", "lib64", "opt", "proc", "run", "sys", "usr", "var")),
    *(f"-name {name}" for name in ("'.?*'", "site-packages", "node_modules", "'*conda*'", "'miniforge*'")),
)
_SEARCH_SEC = 60


class BadImage(Exception):
    """A file that cannot be shown. The message tells the model what to do."""


async def has_images(sandbox: hab.Sandbox) -> bool:
    """Whether the working directory, or any non-system folder, contains an image, a scan or a slide."""
    names = " -o ".join(f"-iname '*.{suffix}'" for suffix in _IMAGE_SUFFIXES.split())
    skipped = " -o ".join(_SKIPPED)
    search = rf'find -H "$PWD" / -mindepth 1 \( {skipped} \) -prune -o \( {names} \) -print -quit'
    return bool((await sandbox.run(f"{search} 2>/dev/null", timeout_sec=_SEARCH_SEC)).text)


async def read_image(sandbox: hab.Sandbox, path: str) -> tuple[hab.Image, str]:
    """The image at `path`, and a line that describes it."""
    # `get` accepts neither a relative path nor a link.
    found = await sandbox.run(f'p=$(readlink -f -- {shlex.quote(path)}) && [ -f "$p" -a -r "$p" ] && printf %s "$p"')
    if found.exit_code:
        raise BadImage(f"there is no readable file at {path}.")
    data = await sandbox.get(found.text, max_bytes=MAX_IMAGE_BYTES)
    if data is None:
        raise BadImage(f"{path} is over {MAX_IMAGE_BYTES:,} bytes. Save a smaller PNG or JPEG of it, and view that.")
    return check_image(path, data)


def check_image(path: str, data: bytes) -> tuple[hab.Image, str]:
    """Validate an image. A provider would reject the whole request over a bad image, which would end the attempt."""
    import PIL.Image

    too_large = BadImage(
        f"{path} has a side of over {MAX_IMAGE_SIDE:,} pixels. Crop it or scale it down, and view that."
    )
    try:
        with PIL.Image.open(io.BytesIO(data), formats=list(_MEDIA_TYPES)) as picture:
            if max(picture.size) > MAX_IMAGE_SIDE:
                raise too_large
            if getattr(picture, "is_animated", False):
                raise BadImage(f"{path} has several frames. Save one as a PNG, and view that.")
            picture.load()
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except PIL.UnidentifiedImageError:
        raise BadImage(f"{path} is not a PNG, JPEG, GIF or WebP image. Convert it to PNG, and view that.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadImage(f"{path} is damaged: {error}.") from None
    return hab.Image(_MEDIA_TYPES[str(picture.format)], data), f"{path}, {picture.width} by {picture.height} pixels"
