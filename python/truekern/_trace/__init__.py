"""Recording and analyzing traces: profile, explain and diff."""
