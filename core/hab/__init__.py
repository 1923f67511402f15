"""HealthAgentBench's core. These names, `hab.cli`, `hab.files`, `hab.terminal` and `hab.testing` are public."""

from hab.agents import Gateway, Harness, Model, ModelSettings, Output, Sandbox, Toolkit
from hab.api import RunOptions, resume, run
from hab.conversation import Event, Image, Json, Message, Reply, Tool, ToolCall, ToolResult, Usage
from hab.corpus import Auditor, Source, Vote
from hab.detectors import Detector, Passage, Prediction, Transcript
from hab.endings import Ending
from hab.error_steps import Replayed, StepDifference, branch, inject, locate, replay
from hab.errors import Fault, HabError, Stop, unknown
from hab.hookspecs import hookimpl
from hab.optimizing import optimize
from hab.options import configure
from hab.plugins import registry
from hab.record.labels import Location
from hab.record.ledger import Attempt, Failure, Run
from hab.record.lineage import Lineage
from hab.record.optimization import Optimization
from hab.record.recorder import Recorder
from hab.record.trajectory import Conversation, Step, Trajectory, Turn
from hab.record.variants import Variant
from hab.redaction import keep_secret, redact
from hab.running import Check, Execution, Job, Runner, SandboxSettings, Sink
from hab.slips import Slip
from hab.suites import Assessment, Column, Exchange, Finding, Listing, Score, Selection, Service, Submission, Suite
from hab.tasks import Case, Renderer, Task

__all__ = [
    "Assessment",
    "Attempt",
    "Auditor",
    "Case",
    "Check",
    "Column",
    "Conversation",
    "Detector",
    "Ending",
    "Event",
    "Exchange",
    "Execution",
    "Failure",
    "Fault",
    "Finding",
    "Gateway",
    "HabError",
    "Harness",
    "Image",
    "Job",
    "Json",
    "Lineage",
    "Listing",
    "Location",
    "Message",
    "Model",
    "ModelSettings",
    "Optimization",
    "Output",
    "Passage",
    "Prediction",
    "Recorder",
    "Renderer",
    "Replayed",
    "Reply",
    "Run",
    "RunOptions",
    "Runner",
    "Sandbox",
    "SandboxSettings",
    "Score",
    "Selection",
    "Service",
    "Sink",
    "Slip",
    "Source",
    "Step",
    "StepDifference",
    "Stop",
    "Submission",
    "Suite",
    "Task",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Toolkit",
    "Trajectory",
    "Transcript",
    "Turn",
    "Usage",
    "Variant",
    "Vote",
    "branch",
    "configure",
    "hookimpl",
    "inject",
    "keep_secret",
    "locate",
    "optimize",
    "redact",
    "registry",
    "replay",
    "resume",
    "run",
    "unknown",
]
