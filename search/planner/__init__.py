"""Planning: which strategies to work on, for how long, and what to make of how they end.

planner       chooses among the strategies of the plan, and closes those that stagnate
calibration   corrects an author's predictions by their record
rule_author   the author that needs no LLM: synthesis's structural moves
llm_author    the LLM as an author; `edits` reads and applies its replies
lessons       from a plan to the memory that other runs share
"""
