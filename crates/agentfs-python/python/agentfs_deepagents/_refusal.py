"""The base of the errors that a store or a transport raises on purpose."""


class Refusal(Exception):
    """An exception whose message is fit for the model."""

    _kind = "other"
