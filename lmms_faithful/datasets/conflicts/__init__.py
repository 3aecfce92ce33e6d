"""Build conflict questions and paired clean questions from annotated images (MMMC, section 2.2).

sources -> scenes -> facts -> base questions -> plans -> a writer -> pairs -> the dataset directory
"""
