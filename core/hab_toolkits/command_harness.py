"""A base class for harnesses that install a command-line agent and run it."""

import hab

_INSTRUCTION = "/tmp/hab-instruction.md"


class CommandHarness(hab.Harness):
    """Subclass this and set `name`, `toolkits` and `command`. The command runs in bash in the sandbox.

    It gets the instruction on standard input. The model is `$MODEL`, reached at `$MODEL_URL` with the key
    `$MODEL_TOKEN` over the protocol `$MODEL_API`. The SDKs' standard variables are set too. The answer is scored
    whatever the exit status.
    """

    command: str

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        gateway = await model.gateway(sandbox)
        sdk = "ANTHROPIC" if gateway.api == "messages" else "OPENAI"
        env = {
            "MODEL": gateway.model,
            "MODEL_API": gateway.api,
            "MODEL_URL": gateway.url,
            "MODEL_TOKEN": gateway.token,
            f"{sdk}_BASE_URL": gateway.url,
            f"{sdk}_API_KEY": gateway.token,
        }
        await sandbox.put(_INSTRUCTION, instruction.encode())
        output = await sandbox.run(f"exec <{_INSTRUCTION}\n{self.command}", env=env)
        if output.exit_code:
            raise hab.Stop.exited(output.exit_code, output.text)
