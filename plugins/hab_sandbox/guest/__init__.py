"""The program that runs inside a sandbox and carries out the host's requests.

It uses only the standard library of Python 3.8, since a task's image may have nothing newer, and little of that, since
it starts twice in every attempt. The host trusts nothing that it says: `hab_sandbox.channel` is the other end.
"""
