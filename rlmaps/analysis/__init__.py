"""Questions asked of fits: which model, how precisely, and does it behave like the subjects?"""
