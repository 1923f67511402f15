"""The prompt and the tools of a model with a shell, as the bash loop and the RL environment offer them."""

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
