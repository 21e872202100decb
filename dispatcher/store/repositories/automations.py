"""What automations have heard: receipts, windows, partial matches and the laps of loops."""

from collections.abc import Sequence

from dispatcher.model.events.automations.state import AutomationState, PartialMatch, Window
from dispatcher.store.protocol import Write
from dispatcher.store.record_store import Repository


class AutomationRepository(Repository):
    def state(self, empties: Sequence[AutomationState]) -> list[AutomationState]:
        """In one read. A record that is missing or corrupt starts afresh."""
        return self._records.get_all_or(empties)

    def writes(self, old: Sequence[AutomationState], new: Sequence[AutomationState]) -> list[Write]:
        """They hold only if every record is as it was read, changed or not."""
        return [self._write(*pair) for pair in zip(old, new, strict=True)]

    def _write(self, old: AutomationState, new: AutomationState) -> Write:
        if new == old:
            return self._records.unchanged(old)
        match new:
            case Window(period=None) | PartialMatch(firings=()):
                return self._records.delete(new)
        return self._records.put(new)
