"""The loop: read records, plan, start, guard memory, recover."""
