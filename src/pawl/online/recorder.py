"""Records turns and feedback in the traffic store, and masks their PII on the way."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import ValidationError

from pawl.core.digests import digest
from pawl.core.episodes import Episode
from pawl.core.errors import InputError
from pawl.core.messages import Message, Request, assistant, user, valid_text
from pawl.core.record import Json
from pawl.core.users import owner, unscoped
from pawl.gate.canary import running_canary
from pawl.online import episodes
from pawl.online.traffic import (
    UNJUDGED,
    WAITING,
    Feedback,
    NewTurn,
    RecordedTurn,
    ShadowReply,
    ToolOutcome,
    TrafficRow,
    TrafficStore,
)
from pawl.project.config import CONFIG, Config
from pawl.store import users
from pawl.store.store import Store
from pawl.tasks.masking import said_in, substituting

if TYPE_CHECKING:
    from pawl.agent.turns import TurnRequest, TurnResult
    from pawl.project.corrections import CorrectionCheck

MAX_CHARACTERS = 200_000
"""Characters in a recorded turn. A longer one is kept without its text, so that it can still be
rated."""
MAX_CORRECTION = 50_000
"""Characters in the `correction` or the `answer` of feedback."""
MAX_COMMENT = 2_000
"""Characters in the `comment` of feedback. An import cuts a longer one."""
_NO_REPLY = "it has no reply"
_PREFIXES = ("chatcmpl-", "resp_", episodes.PREFIX)


class UnknownTurnError(InputError):
    """Says that no recorded turn has an id, or none that the caller may rate."""


class Recorder:
    """Writes to the traffic store, under the workspace's `[traffic]` settings."""

    def __init__(self, store: Store, config: Config) -> None:
        self.store, self.settings, self.traffic = store, config.traffic, TrafficStore(store.path)
        self._config = config
        self.has_app = config.app is not None
        """Whether the turns are whole episodes of the user's application, and never its calls."""

    def close(self) -> None:
        self.traffic.close()

    def offer_to_judge(self) -> None:
        """Lets the dislikes and comments that came before there was a judge wait for approval."""
        has_judge = self._config.has_judge
        if any(map(has_judge, ("", *self._config.specialists))):
            found = (s for s in self.traffic.where(UNJUDGED) if has_judge(s.turn.specialist))
            if states := [(stored, WAITING) for stored in found]:
                self.traffic.set_states(states)

    def record(self, finished: "TurnResult", canary: int = 0) -> bool:
        """Stores a served turn. Returns False if recording is off, and for an application."""
        if self.has_app or not (self.settings.record and finished.order.recorded):
            return False
        turn = RecordedTurn(
            request=finished.order.request,
            reply=finished.message,
            between=_tool_steps(finished),
            pair=finished.pair,
            specialist=finished.specialist,
            seconds=round(finished.seconds, 3),
            unfit=_why_unfit(finished),
            apart=_why_not_shared(finished),
        )
        self._add(finished.order, turn, canary)
        return True

    def record_episode(self, order: "TurnRequest", pair: str, specialist: str, canary: int) -> None:
        """Stores an episode of the user's application as one turn, which has no reply yet."""
        if self.settings.record and order.recorded:
            turn = RecordedTurn(
                request=order.request,
                reply=assistant(),
                pair=pair,
                specialist=specialist,
                unfit=_NO_REPLY,
                is_episode=True,
            )
            self._add(order, turn, canary)

    def record_call(self, finished: "TurnResult") -> None:
        """Takes a call's reply as its episode's, until a later call or feedback gives another."""
        order = finished.order
        if not (self.settings.record and order.episode):
            return
        if (stored := self.traffic.get(order.episode)) is None:
            return
        # The application runs its tools itself, so a reply that calls one is not its answer.
        is_kept = order.recorded and not finished.message.calls and stored.turn.request.messages
        reply = self._masked_after(stored.turn, finished.message) if is_kept else assistant()
        fields = {"reply": reply, "unfit": _why_unfit(finished) if is_kept else _NO_REPLY}
        is_own = "model" not in finished.outside
        self.traffic.set_reply(stored.id, stored.turn.model_copy(update=fields), is_vote=is_own)

    def _add(self, order: "TurnRequest", turn: RecordedTurn, canary: int) -> None:
        name = valid_text(order.user or "")
        whose, trusted = name and owner(name), order.trusted and bool(name)
        # A caller can invent names as it likes, so all of them count as one unless it is trusted.
        unit = whose if trusted else digest(["key", order.key])
        claimed = name and owner(unscoped(name))
        turn = self.masked(turn)
        self.traffic.add(
            [NewTurn(order.id, whose, unit, turn, canary, order.key, claimed, trusted)]
        )

    def masked(self, turn: RecordedTurn) -> RecordedTurn:
        """Returns the turn with substitutes in place of its PII."""
        said = (*said_in(turn.request), *turn.between, turn.reply)
        if sum(len(message.text()) for message in said) > MAX_CHARACTERS:
            fields = {"request": Request(messages=()), "between": (), "reply": assistant()}
            return turn.model_copy(update=fields | {"unfit": "it is too long"})
        masker = substituting(self.traffic.secret, said)
        request, between = masker.request(turn.request), tuple(map(masker.message, turn.between))
        fields = {"request": request, "between": between, "reply": masker.message(turn.reply)}
        return turn.model_copy(update=fields)

    def masked_feedback(self, feedback: Feedback, turn: RecordedTurn) -> Feedback:
        """Masks the texts of feedback, with the same substitutes as their stored turn has."""
        masked: Json = {}
        if feedback.correction:
            masked["correction"] = self._masked_after(turn, feedback.correction)
        if feedback.answer:
            masked["answer"] = self._masked_after(turn, feedback.answer)
        if feedback.comment:
            masked["comment"] = self._masked_after(turn, user(feedback.comment)).content
        return feedback.model_copy(update=masked)

    def _masked_after(self, turn: RecordedTurn, message: Message) -> Message:
        masker = substituting(self.traffic.secret, [message])
        said = (*said_in(turn.request), *turn.between)
        masker.follow("\n".join(each.text() for each in said), message)
        return masker.message(message)

    def shadow(self, turn: str, finished: "TurnResult | None") -> None:
        """Stores the shadow pair's reply to a turn. None means that the shadow failed."""
        reply, seconds = None, 0.0
        if finished:
            reply = self.masked(
                RecordedTurn(request=finished.order.request, reply=finished.message)
            ).reply
            seconds = finished.seconds
        self.traffic.add_shadow(turn, ShadowReply(reply=reply, seconds=round(seconds, 3)))

    def find(self, name: str) -> TrafficRow:
        """Returns the turn with this id: a response's from either API, or an episode's."""
        self.require_recording()
        if (stored := self.traffic.get(valid_text(turn_id(name)))) is None:
            raise self.unknown(name)
        return stored

    def unknown(self, name: str) -> UnknownTurnError:
        kind = "an episode (POST /v1/episodes)" if self.has_app else "a response"
        return UnknownTurnError(
            f"no turn has the id {valid_text(name)[:80]!r}",
            mend=f"Give the id of {kind} from the last {self.settings.keep_days:g} days.",
        )

    def give(self, stored: TrafficRow, feedback: Feedback) -> None:
        """Stores feedback on a turn."""
        if feedback.answer and not stored.turn.is_episode:
            mend = "To give the reply that was wanted, send it as `correction`."
            raise InputError("`answer` is for an episode of an application", mend=mend)
        if not self.rate([(stored.id, self.masked_feedback(feedback, stored.turn))]):
            raise self.unknown(stored.id)

    def rate(self, masked: Iterable[tuple[str, Feedback]]) -> int:
        """Stores feedback that is masked already, and returns how many of its turns exist."""
        return self.traffic.rate(masked, self._config.has_judge)

    def expire(self) -> int:
        """Deletes the turns that are older than `keep_days`, and returns their number."""
        running = running_canary(self.store)
        before = time.time() - self.settings.keep_days * 86_400
        return self.traffic.expire(before, running.number if running else 0)

    def require_recording(self) -> None:
        if not self.settings.record:
            mend = f"Set record = true under [traffic] in {CONFIG}."
            raise InputError("no turns are recorded here", mend=mend)


def turn_id(name: str) -> str:
    """Returns the id under which a response or an episode is stored."""
    return next((name.removeprefix(p) for p in _PREFIXES if name.startswith(p)), name)


def visitor(user: str | None, request: Request) -> str:
    """Returns the id by which a canary assigns traffic: the user's, or else the conversation's.

    Every turn of a conversation opens as its first did, so no session is needed.
    """
    if user:
        return owner(valid_text(user))
    opening = next((m.content for m in request.messages if m.role == "user"), "")
    return digest(["conversation", valid_text(opening)])


def feedback_of(
    score: float | None,
    correction: str | Message | None,
    outcome: ToolOutcome | None,
    comment: str | None,
    answer: str | None,
) -> Feedback:
    """Validates the fields of a caller's feedback, and returns them as `Feedback`."""
    if len(comment := valid_text(comment or "").strip()) > MAX_COMMENT:
        mend = f"Give at most {MAX_COMMENT:,}."
        raise InputError(f"the comment has {len(comment):,} characters", mend=mend)
    if len(answer := valid_text(answer or "").strip()) > MAX_CORRECTION:
        mend = f"Give at most {MAX_CORRECTION:,}."
        raise InputError(f"the answer has {len(answer):,} characters", mend=mend)
    if isinstance(correction, str):
        correction = assistant(valid_text(correction).strip())
    if correction is not None and (
        correction.role != "assistant" or not 0 < len(correction.text()) <= MAX_CORRECTION
    ):
        mend = f"Give the reply that was wanted, in 1 to {MAX_CORRECTION:,} characters."
        raise InputError("this correction is no assistant's reply", mend=mend)
    try:
        feedback = Feedback(
            score=score,
            correction=correction,
            outcome=outcome,
            comment=comment,
            answer=assistant(answer) if answer else None,
        )
    except ValidationError as error:
        fault = error.errors()[0]
        mend = 'A score runs from 0 to 1, and an outcome is "success" or "failure".'
        raise InputError(f"the {fault['loc'][0]} is {fault['input']!r:.40}", mend=mend) from None
    if feedback == Feedback():
        mend = "Give a score, a comment, a correction or an outcome."
        raise InputError("the feedback is empty", mend=mend)
    return feedback


def checked_feedback(
    check: "CorrectionCheck", feedback: Feedback, turn: RecordedTurn, *, new: bool
) -> Feedback:
    """Returns the feedback with its correction in the labels' own spelling.

    Raises `InputError` if the correction fits no label or schema, unless it is meant to be `new`.
    """
    if feedback.correction is None:
        return feedback
    correction = check.of_turn(feedback.correction, turn.request, turn.specialist, new=new)
    return feedback.model_copy(update={"correction": correction})


def _why_unfit(finished: "TurnResult") -> str:
    return "" if finished.ending == "answered" and finished.finish == "stop" else "it was cut short"


def _why_not_shared(finished: "TurnResult") -> str:
    """Returns why the shared pair must not learn from this turn, or an empty string."""
    if finished.is_blocked:
        return "a hook blocked it"
    recalled = any(event.kind == "recalled" for event in finished.events)
    if recalled or any(
        users.PERSONAL_ADAPTER_NAME.fullmatch(step.adapter or "") for step in finished.steps
    ):
        return "it drew on what is kept for its user"
    return "the caller set its format" if "format" in finished.outside else ""


def _tool_steps(finished: "TurnResult") -> tuple[Message, ...]:
    """Returns the transcript up to the last tool result. What follows that is the reply."""
    episode = Episode.model_construct(events=finished.events, answer=finished.message)  # type: ignore[call-arg]
    said = episode.transcript
    return said[: max((n + 1 for n, m in enumerate(said) if m.role == "tool"), default=0)]
