"""Ask about the current folder, and print the answer as it is written."""

from acp_client import Client, Token, Voided

with Client() as client:
    turn = client.create_session().start("What is in this folder?")
    for event in turn:
        if isinstance(event.data, Token):
            print(event.data.text, end="", flush=True)
        elif isinstance(event.data, Voided):
            print(" [cut off; trying again]")
    print(f"\n{turn.result().usage.total} tokens")  # raises if the turn failed
