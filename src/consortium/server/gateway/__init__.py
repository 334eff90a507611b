"""The port that agents dial. Without a certificate, all that it offers is enrolment."""
