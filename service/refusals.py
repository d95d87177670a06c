"""Why a request cannot be carried out. Each becomes a problem document with its status."""


class Refusal(Exception):
    status: int


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Gone(Refusal):
    status = 410


class TooLarge(Refusal):
    status = 413
