"""The training loop on the asynchronous ring. It never blocks on another process."""

import time

from ringspar.exchange.ring import RingExchange
from ringspar.exchange.sockets import RingSockets
from ringspar_worker.training_session import PAUSE_SECONDS, TrainingSession
from ringspar_worker.transition_forwarder import TransitionForwarder

_REPORT_SECONDS = 0.2
_STALLED_REPORT_SECONDS = 0.03
_POLL_SECONDS = 0.03  # while evaluating, which needs no ring message


def train_on_ring(session: TrainingSession, exchange: RingExchange, sockets: RingSockets) -> None:
    trainer, evaluator, heartbeat = session.trainer, session.evaluator, session.heartbeat
    assignment, is_stalled = None, False
    reported_at = polled_at = 0.0
    forwarder = TransitionForwarder(trainer, exchange)
    while not heartbeat.stop.is_set():
        if assignment is not heartbeat.assignment:
            assignment = heartbeat.assignment
            if session.should_stop_training:
                return
            upstream = assignment.upstream if assignment.HasField("upstream") else None
            downstream = assignment.downstream if assignment.HasField("downstream") else None
            if upstream != sockets.upstream:
                exchange.reset_upstream()
            sockets.set_neighbours(upstream, downstream)
            # Until its first heartbeat arrives, a worker is not counted in the ring.
            trainer.set_ring_size(max(assignment.ring_size, 1))
            session.apply_assignment(assignment)
            session.upload_requested_checkpoint()
            if assignment.has_open_shards:
                evaluator.request_shards()

        if evaluator.is_due:
            evaluator.start_evaluation()
        is_evaluating = session.advance_evaluations()
        now = time.monotonic()
        if not is_evaluating or now - polled_at >= _POLL_SECONDS:
            polled_at = now
            if exchange.receive_message():
                trainer.replay_ratio.record_upstream_message()
            forwarder.exchange_transitions(now)
        if is_evaluating:
            has_worked = True
        elif not trainer.is_warm:
            has_worked = session.collect()
        elif not trainer.is_ready:
            has_worked = False  # the first normalization state has not arrived
        else:
            # Both apply at once where the simulators step during an update.
            should_update = trainer.replay_ratio.should_update
            has_worked = trainer.replay_ratio.should_collect and session.collect()
            if should_update:
                session.update(exchange.mix_gradients)
                exchange.send_if_due()
                has_worked = True

        if now - reported_at >= (_STALLED_REPORT_SECONDS if is_stalled else _REPORT_SECONDS):
            reported_at = now
            session.report_results()
            heartbeat.request_heartbeat()
        is_stalled = not (has_worked or session.wait_for_simulators(PAUSE_SECONDS))
