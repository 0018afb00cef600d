"""Methods given as TMVA books them: a type, and a string of options."""

from hepmva.tmva.booking.learner import Booking

__all__ = ["Booking"]
