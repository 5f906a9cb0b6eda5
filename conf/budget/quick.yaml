# A first look.
evaluations: 36
minutes: 1.5
usd: null
