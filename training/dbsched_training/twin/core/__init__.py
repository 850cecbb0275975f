"""The compiled part of the twin: a discrete-event model of Linux's scheduler and of a database."""
