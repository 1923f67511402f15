from collections import Counter

import smolagents
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.record.history import identity
from hab_analysis.results.threads import answered, threads
from support.findings import derived

OPENING = [hab.Message("system", "Work."), hab.Message("user", "Find the trials.")]
EDITS = [
    list,
    lambda history: [hab.ToolResult(e.call_id, "[masked]") if isinstance(e, hab.ToolResult) else e for e in history],
    lambda history: [*history[:1], hab.Message("user", "A summary."), *history[-2:]],
    lambda history: [*history, hab.Message("user", "Hurry.")],
    lambda _: OPENING,
]


@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from(EDITS)), min_size=1, max_size=10))
def test_the_tree_has_each_step_once_and_accounts_for_all_that_it_was_shown(moves):
    calls, histories = [], [OPENING]
    for n, (earlier, edit) in enumerate(moves):
        history = edit(histories[-1 - earlier % len(histories)])
        reply = hab.Reply(tool_calls=(hab.ToolCall(f"c{n}", "bash", {"command": str(n)}),))
        calls.append((history, reply))
        histories.append([*history, reply, hab.ToolResult(f"c{n}", f"output {n}")])
    tree = threads(derived(calls))
    assert sorted(step.number for thread in tree for step in thread.steps) == list(range(1, len(calls) + 1))
    read = {None: Counter()}
    for thread in tree:
        before = thread.parent
        for step in thread.steps:
            sent = Counter(map(identity, calls[step.number - 1][0]))
            assert Counter(map(identity, step.shown)) == sent
            assert Counter(map(identity, step.added)) == sent - read[before]
            assert step.n_removed == (read[before] - sent).total()
            read[step.number], before = sent + Counter(map(identity, step.turn.events)), step.number


def test_smolagents_rewrites_its_history_each_turn_and_reads_as_one_thread():
    calls = []

    class Recording(smolagents.Model):
        def generate(self, messages, **_):
            sent = smolagents.get_clean_message_list(messages, smolagents.tool_role_conversions, False, True)
            history = [
                hab.Reply(text=m["content"]) if m["role"] == "assistant" else hab.Message(m["role"].value, m["content"])
                for m in sent
            ]
            code = f"print('record {len(calls)}')" if len(calls) < 3 else "final_answer('done')"
            calls.append((history, hab.Reply(text=f"<code>{code}</code>")))
            return smolagents.ChatMessage(role="assistant", content=calls[-1][1].text)

    smolagents.CodeAgent([], Recording(), verbosity_level=-1).run("Find the trials.")
    trajectory = derived(calls)
    [thread] = threads(trajectory)
    assert (len(trajectory.conversations()), [step.number for step in thread.steps]) == (4, [1, 2, 3, 4])
    assert [len(step.added) for step in thread.steps] == [2, 2, 2, 2]
    assert "record 2" in answered(thread.steps[3])[0].text
