from __future__ import annotations


class SliceError(Exception):
    """Has a `code` to branch on and a `fix` to show, like the errors of the TypeScript library."""

    def __init__(self, code: str, message: str, fix: str, **details: int | str | None) -> None:
        super().__init__(code, message, fix)
        self.code, self.message, self.fix, self.details = code, message, fix, details

    def __str__(self) -> str:
        return f"{self.message}. {self.fix}"

    def describe(self) -> dict[str, int | str]:
        known = {name: value for name, value in self.details.items() if value is not None}
        return {"code": self.code, "message": self.message, "fix": self.fix, **known}
