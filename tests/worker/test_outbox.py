import threading

from gradrail._protocol import Applied, Ended
from gradrail.worker.outbox import MAX_LOG_LINES, MAX_MESSAGES, Outbox
from tests.support.waiting import eventually


def test_a_full_outbox_holds_the_trainer_back_and_drops_nothing():
    outbox, sent = Outbox(), []

    def produce():
        for number in range(MAX_MESSAGES + 10):
            outbox.put(Applied(number=number, step=1))
            sent.append(number)

    producer = threading.Thread(target=produce, daemon=True)
    producer.start()
    eventually(lambda: len(sent) >= MAX_MESSAGES)
    producer.join(0.1)
    assert len(sent) == MAX_MESSAGES
    received = []
    while len(received) < MAX_MESSAGES + 10:
        received += [message.number for message in outbox.take(1)]
    assert received == list(range(MAX_MESSAGES + 10))


def test_nothing_follows_an_ending():
    outbox = Outbox()
    for message in (Ended(outcome="stopped"), Applied(number=1, step=1), Ended(outcome="crashed")):
        outbox.put(message)
    assert outbox.take(0) == [Ended(outcome="stopped")]


def test_a_flood_of_log_lines_is_cut_off_with_a_note():
    outbox = Outbox()
    for _ in range(MAX_LOG_LINES + 100):
        outbox.put_line("noise")
    lines = outbox.take_lines(everything=True)
    assert len(lines) == MAX_LOG_LINES + 1
    assert "left out" in lines[-1]
