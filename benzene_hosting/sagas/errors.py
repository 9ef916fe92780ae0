"""The errors of sagas. Each fails its invocation as `service-unavailable`, so that the message is tried again."""


class SagaConflict(RuntimeError):
    """Another message holds the saga, or has changed it. A retry can succeed."""


class SagaStateError(RuntimeError):
    """This release cannot read or save the state without losing some of it. What is stored stays as it was."""
