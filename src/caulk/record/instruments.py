"""The instruments that a kernel, a sandbox or an allocator may lack, as a record names them."""

from caulk.record.census import Census

# A census shows whether its process had these.
PROCESS_SIZE = "process size"
RESIDENT_PAGES = "resident pages"
SAMPLER = "sampler"
MALLOC_STATISTICS = "malloc statistics"
# The supervisor lists these in the header.
SHARED_PAGES = "shared pages"
KILL_COUNTER = "kill counter"


def missing_from(census: Census) -> list[str]:
    had = {
        PROCESS_SIZE: census.resident != 0,
        RESIDENT_PAGES: census.sees_pages,
        SAMPLER: census.sees_malloc,
        MALLOC_STATISTICS: census.malloc_free >= 0,
    }
    return [name for name, was_there in had.items() if not was_there]
