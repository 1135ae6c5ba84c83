"""How the engine talks to whoever runs it. These say nothing; the console overrides them."""


class Progress:
    def advance(self, steps: int) -> None:
        """Called from any thread."""

    def close(self) -> None:
        """May be called twice."""


class Listener:
    def say(self, text: str) -> None:
        """Something that happened."""

    def warn(self, text: str) -> None:
        """Something that the user may want to mend."""

    def progress(self, title: str, total: int, unit: str) -> Progress:
        return Progress()
