"""Read a `scout` and a `docent` export with those tools' own code, and print what they found. It needs no `hab`."""

import asyncio
import json
import sys
from pathlib import Path


def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError(f"A reader tried the network: {arguments}")


async def main(scout, docent):
    from docent.sdk.integrations import convert_atif_to_agent_run
    from inspect_scout import transcripts_db, transcripts_from, validation_set
    from inspect_scout._transcript.types import TranscriptContent
    from inspect_scout.sources import atif

    # Through the database, which is where a transcript whose id is not unique would be lost.
    async with transcripts_db("database") as database:
        await database.insert(atif(scout / "train"))
    async with transcripts_from("database").reader() as reader:
        infos = [info async for info in reader.index()]
        transcripts = [await reader.read(info, TranscriptContent(messages="all")) for info in infos]
    parts = [part for each in transcripts for message in each.messages for part in message.content]
    runs = [convert_atif_to_agent_run(json.loads(path.read_bytes())) for path in (docent / "train").iterdir()]
    return {
        "targets": {case.id: case.target for case in validation_set(scout / "train.csv").cases},
        "n_images": sum(getattr(part, "type", None) == "image" for part in parts),
        "scout": {each.transcript_id: [(m.role, m.text) for m in each.messages] for each in transcripts},
        "docent": {
            run.metadata["atif"]["session_id"]: [(m.role, m.text) for m in run.transcripts[0].messages] for run in runs
        },
    }


sys.addaudithook(refuse_network)
print(json.dumps(asyncio.run(main(*map(Path, sys.argv[1:])))))
