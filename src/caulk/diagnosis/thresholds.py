"""Every number that decides a verdict, with its unit in its name and its reason above it.

A SHARE is a part of a whole, from 0 to 1. A RATIO is one quantity over another. `python tests/corpus/verdicts.py`
shows what a change to one of them does to the stored runs.
"""


# --- Warm-up, and the part of a run that is judged ---

# Of the steps. Caches, pools and lazy imports settle in it.
WARM_UP_SHARE = 0.2
# A long run has settled well before a fifth of it is over.
MAX_WARM_UP_SECONDS = 600
# Warm-up included. A shorter stretch of censuses is set-up.
MIN_PHASE_SECONDS = 1.25
# Of the run. If the steps end with this much to go, the work after them is judged.
FINAL_STALL_SHARE = 0.4
# Of the censuses. A function that runs in this many is the training loop.
TRAINING_FRAME_SHARE = 0.8
# Of a run with no steps, left out at its end, where a program gives things back.
COOL_DOWN_SHARE = 0.05
# Shutting down takes no longer in a long run.
MAX_COOL_DOWN_SECONDS = 10
# After Ray's first worker starts, its sockets and threads still rise for this long.
RAY_CONNECT_SECONDS = 2.0
# Of the longest-lived process's life. A briefer one takes its leaks with it.
LASTING_PROCESS_SHARE = 0.25

# --- Trends ---

# Fewer cannot show three rises and a rest.
MIN_TREND_POINTS = 5
# A sawtooth seen at fewer random moments can look like a ramp.
CONVINCING_POINTS = 10
# Of the window. A leak may begin in mid-run, so these last parts are tried too.
LATE_START_SHARES = (0.6, 0.4)
# Of its later growth. A series that has gained less is still level...
MAX_LEVEL_SHARE = 0.01
# ...and if it was for this much of the window, its rise began late. A leak in chunks waits less for its first.
MIN_LEVEL_START_SHARE = 0.1
# A late part's slope that is this many times the whole's is the rate from now on.
FASTER_LATE_RATIO = 1.5
# Of the window. Points nearer than this may lie on one stair, and give no slope.
MIN_PAIR_SPAN_SHARE = 0.25
# To the median distance from the fitted line. Random scatter stays far below it.
MIN_GROWTH_TO_NOISE_RATIO = 8
# Of the fitted growth, which must never be given back.
MIN_KEPT_SHARE = 0.5
# Two jumps may be two one-off allocations.
MIN_RISES = 3
# Of the fitted slope. A gentler step between two points is no rise.
MIN_RISE_SLOPE_SHARE = 0.2
# A step this many times as steep as the fitted line is a jump or a spike.
JUMP_SLOPE_RATIO = 3
# Of the kept growth: the most that one jump counts for.
MAX_JUMP_SHARE = 0.25
# Of the kept growth, which must remain once jumps are cut down to that.
MIN_STEADY_SHARE = 0.7
# Of the axis: the last part, in which growth must go on. It is long enough for a rise that comes in a few chunks.
LATE_SHARE = 0.4
# Of the kept growth, in that last part. With less it has stopped.
MIN_LATE_GROWTH_SHARE = 0.03
# Of the growth. A point this far above the later ones is memory that was given back.
MIN_FALL_SHARE = 0.25
# More falls than one in this many points make a sawtooth.
POINTS_PER_FALL = 4
# The second half's rate to the first's, below which growth is levelling off.
SLOWING_RATIO = 0.5
# Of the window. A count that has not risen in this last part has stopped.
STOPPED_COUNT_SHARE = 0.25
# A rise that began at any late point is judged from there once it has added this much...
MIN_LATE_RISE_BYTES = 4e6
# ...for this long...
MIN_LATE_RISE_SECONDS = 1.0
# ...and over this much of the window. Less may be one large thing that is being built.
MIN_LATE_RISE_SHARE = 0.03
# The first makes the gradients and the optimizer's state, and the second what the first left for later.
SET_UP_UPDATES = 2

# --- Floors ---

# Less coming and going is noise, and no sawtooth or jump.
MIN_SWING_BYTES = 4e6
# By which one holder's floor may rise unevenly. A leak of 32 MB shows more than this between its first and last trough.
MIN_UNDECIDED_BYTES = 12e6
# By which the readings' floor may rise with no cause. A leak of 32 MB shows 25 MB after warm-up.
MAX_FLAT_BYTES = 20e6
# Of a holder's bytes, which must have gone since the census before for a trough. Its old part is an estimate...
MIN_TROUGH_SHARE = 0.12
# ...and this much must have, which a few stray samples do not make.
MIN_TROUGH_BYTES = 1e6
# Of a holder's bytes, that its samples must stand for to tell its old part from its new.
MIN_SAMPLED_SHARE = 0.3
# Of what a census found. If less outlives it each time, the contents are replaced, and not kept.
MAX_SURVIVING_SHARE = 0.2
# Of the growth that its pace would give. With less, and new items all the same, a container has begun to evict.
MAX_GROWTH_WHEN_EVICTING_SHARE = 0.1
# Of that pace, at each census before. One that paused earlier and went on may only have paused again.
MIN_FILLING_PACE_SHARE = 0.5
# Of a rise at the end. If this much was given back before, the rise may be one more tooth, only longer.
MIN_EARLIER_TOOTH_SHARE = 0.3
# Of a sawtooth's height. The lowest of seven random points is seldom this far up.
MAX_ENVELOPE_SHIFT_SHARE = 0.6
# One rise that was given back may have been a leak from this height...
MIN_LONE_TOOTH_BYTES = 32e6
# ...if it took this much of the window.
MIN_LONE_TOOTH_SHARE = 0.15
# Sudden steps in the readings' floor that may each be a one-off. More are a leak in chunks.
MAX_ONE_OFF_JUMPS = 3
# Variables of one owner that may each be set once. More are made as the program runs.
MAX_ONE_OFF_VARIABLES = 4
# To the longest or the highest earlier tooth: how far a rise at the end may go, and yet be a tooth.
LAST_TOOTH_RATIO = 1.2
# To the highest tooth that a census saw. Censuses seldom land on the top of the highest.
HIGHEST_TOOTH_RATIO = 2
# To a full buffer's growth: what the heap around its items may have grown by too.
FULL_BUFFER_RATIO = 1.15
# Of the growth that has a cause: the error in taking it out of the readings.
EXPLAINED_ERROR_SHARE = 0.01

# --- Phases ---

# With fewer, an env is made for each episode or two, and that is no sweep.
MIN_TRIAL_EPISODES = 3
# With fewer, the first may be a different stage of the program, such as pretraining.
MIN_ALIKE_TRIALS = 3
# First envs only gathered data, and are no trial, if no update had been made by this share of their steps or later.
LATE_IN_GATHERING_SHARE = 0.6
# If so many trials each have too few censuses, they are laid over each other.
MIN_FOLDED_TRIALS = 4
# Of the window. Learning that has gone on for less needs censuses enough for a trend of its own.
MIN_LEARNING_SHARE = 0.2
# Of the run. Shorter work after the loop is saving and shutting down.
MIN_OTHER_WORK_SHARE = 0.1
# A loop that has stood still for less may only be saving...
MIN_HANG_SECONDS = 3.0
# ...as may one that has for less than this much of the run...
MIN_HANG_SHARE = 0.2
# ...unless that is this long...
SURE_HANG_SECONDS = 600.0
# ...or for less than this many times its longest pause before.
HANG_TO_PAUSE_RATIO = 3

# --- Holders and their lines ---

# That found one object at a path, before that path is the object's usual name.
MIN_HOME_CENSUSES = 3
# Of its size, added to a holder's or a line's growth, so that size breaks ties.
SIZE_TIE_BREAK_SHARE = 0.01
# Of a holder's growth, which a child needs for the path to go on into it.
MIN_CHILD_GROWTH_SHARE = 0.3
# Of samples with a certain line to the others, for the certain ones to decide.
MIN_CERTAIN_SAMPLE_RATIO = 0.1
# Less is the interpreter's own coming and going.
MIN_GROWER_BYTES = 16_000
# More graphs, envs, handles or C objects, which cost more than the census can size.
MIN_GROWER_OBJECTS = 4
# A path with this many times its first count of objects is not the same objects throughout.
MULTIPLYING_RATIO = 1.2
# Of a buffer's new items, that another holder keeps too. The count is an estimate.
MIN_SHARED_ITEMS_SHARE = 0.4
# Of a line's growth, allocated in resets, renders or evaluations, for it to be theirs.
MIN_ENV_PHASE_SHARE = 0.7
# Fewer resets, renders or evaluations give no rate for each.
MIN_ENV_PHASE_TIMES = 3
# Of the steps. With that many in evaluations, a rate is fitted along the steps of training alone.
MIN_LONG_EVALUATION_SHARE = 0.15
# A tensor's host sample only hints at its line, beside the samples of the GPU's blocks.
HOST_SAMPLE_DISCOUNT_RATIO = 1000

# --- Capacity ---

# In the last quarter of the window. A bound that rises faster is no bound.
MAX_CAPACITY_CHANGE_RATIO = 1.1
# Of its growth so far. A buffer that grows more once it is full is not bounded.
MAX_GROWTH_WHEN_FULL_SHARE = 0.02
# Resident and reserved sizes are counted in whole pages.
PAGE_ROUNDING_BYTES = 65536
# Empty containers in a list, before they are taken for a buffer's slots.
MIN_SLOTS = 64
# The number of slots is fixed.
MAX_SLOT_COUNT_CHANGE_RATIO = 1.01
# Slots that get longer are growing containers, not filled slots.
MAX_SLOT_LENGTH_CHANGE_RATIO = 1.1
# At the limit, any small array would count as one that does not fit.
MIN_HEADROOM_BYTES = 16e6
# Of the headroom. Smaller unwritten arrays are not looked at.
MIN_OVERFLOW_ARRAY_SHARE = 0.1
# Of a buffer's items, that another item refers to. The count is an estimate.
MIN_LINKED_ITEMS_SHARE = 0.7
# Two fields of one buffer are this close in how full they are. Pages and first items blur it.
SAME_FULLNESS_RATIO = 1.25
# In a row of a lone array, for it to be observations. A table has one for each action.
MIN_ROW_ELEMENTS = 64
# Of a buffer's rows to a frame's longest side. A table's dimensions are alike.
MIN_ROWS_TO_WIDTH_RATIO = 20
# Of the memory that is left, for the capacity that is advised. Batches and peaks need the rest.
USABLE_HEADROOM_SHARE = 0.8

# --- Evicting code that has not been seen to work ---

# Items to the steps of a round. A step may add a few, and with more the code is skipped.
SKIPPED_EVICTION_RATIO = 4
# Of the growth of a table's entries, during which it may still gain keys.
TABLE_SET_UP_SHARE = 0.3
# That grow from one line, for them to be one finding.
MIN_TABLE_ENTRIES = 3
# That each env ended, after which a container that never shrank is not emptied by them. Atari's lives are up to six.
MIN_EPISODES_WITHOUT_EMPTYING = 10
# To the mean so far. Episodes get longer as an agent learns, but not so suddenly.
UNUSUAL_EPISODE_RATIO = 20
# Atari's limit, which is the longest in common use.
LONGEST_USUAL_EPISODE_STEPS = 27_000
# To the time at which a limit is reached: how long to run, so that the level after it is seen.
PAST_THE_LIMIT_RATIO = 1.7

# --- The owners of C memory ---

# A graph this deep is a chain across steps. native/ walks no further.
DEEP_GRAPH_NODES = 500
UNCUT_CHAIN_GROWTH = 2  # times its first length. A deep graph that is made anew at each step keeps its length.
UNCUT_CHAIN_SHARE = 0.95  # of its length at the census before. The walk of a long chain stops near its cap.
# Of C objects or graphs in the garbage. A smaller change correlates with anything.
MIN_GARBAGE_COUNT_CHANGE = 3
# Between that count and a line's bytes, for the bytes to be the garbage's.
MIN_GARBAGE_CORRELATION = 0.95
# Of a graph's proven growth. A line with less may have had no sample in the walk.
MINOR_GRAPH_LINE_SHARE = 0.1
# The same, for a line in a function that is known to build the graph.
MINOR_LINE_IN_GRAPH_FUNCTION_SHARE = 0.5
# Of a holder's growth: what its objects may have in parts that the walk does not know.
MAX_UNWALKED_SHARE = 0.5
# If each new object brings a whole number of large blocks, it probably owns them.
MIN_BLOCKS_PER_OBJECT = 0.8
# Blocks by which that may miss a whole number.
BLOCK_COUNT_TOLERANCE = 0.15
# Of a line's bytes through time. One stray sample, which may weigh 500 kB, gives two.
MIN_DISTINCT_SIZES = 3
# The count of objects must predict a line's bytes this much better than the steps do.
BETTER_FIT_RATIO = 4

# --- retained, autograd, view, native ---

# Of a grower from the same line. A smaller one, such as an index of it, is folded in.
MINOR_GROWER_SHARE = 0.25
# Of a holder's growth, in graphs, for it to be `autograd`.
MIN_GRAPH_SHARE = 0.25
# Tensors with a grad_fn. Fewer are the parts of one recurrent state.
MIN_KEPT_GRAPHS = 8
# Of a holder's growth, kept alive only by views, for it to be `view`.
MIN_PINNED_SHARE = 0.5
# The sampler's estimate of less rests on a few samples.
MIN_NATIVE_BYTES = 2e6
# After an attach, a line may grow by this many times the older memory that was freed, and still only replace it.
TURNOVER_MARGIN = 1.3
# Of that memory: the error in the samples of all the lines that replace it.
TURNOVER_ERROR_SHARE = 0.1
# Of a native leak, for a second line of its function to be named.
MIN_NAMED_LINE_SHARE = 0.05
# Of a native leak, from Python's allocator, for it to be leaked references.
MIN_PYTHON_OBJECTS_SHARE = 0.5
# Of a holder's growth, in Ray's store, for the store's size to bound it.
MIN_OBJECT_STORE_SHARE = 0.5

# --- oneDNN's cache of kernels ---

# Of its capacity. The count of kernels is about one an entry.
FULL_CACHE_SHARE = 0.95
# An entry of a small LSTM has 95 kB. One that seems to have more than this comes with a leak.
MAX_KERNEL_BYTES = 1e6
# Of later kernels to earlier ones. Longer inputs have larger ones.
KERNEL_SIZE_RATIO = 2
# In ideep's cache above it, which goes on filling after oneDNN's is full. 21 MB was measured.
MAX_KERNEL_DESCRIPTIONS_BYTES = 32e6

# --- C memory without the sampler ---

# By the resident size, which is noisy.
MIN_UNSAMPLED_BYTES = 16e6
# By malloc's own count, which has none of that noise.
MIN_COUNTED_BYTES = 2e6
# The same, where a growing holder backs it up.
MIN_COUNTED_WITH_HOLDER_BYTES = 64e3
# Of C memory that the census may miss for each array or tensor.
MAX_HIDDEN_BYTES_PER_ARRAY = 1000

# --- cycle ---

# Less is the ordinary wait for a young collection.
MIN_WAITING_GARBAGE_BYTES = 32e6
COLLECTED_GARBAGE_SHARE = 0.5  # of the garbage at the census before. With less left, a full collection has come.
# Of garbage that is never collected.
MIN_GARBAGE_GROWTH_BYTES = 8e6
# Garbage that came once, or was seen once, is `unreleased` or nothing.
MIN_GARBAGE_GAINS = 2
# So few closed collectors are `unreleased`.
MAX_ONE_OFF_GAINS = 2
# Of the most garbage seen. Less is noise, or was seen just after a collection.
NEGLIGIBLE_GARBAGE_SHARE = 0.01
# For each dropped object. One collection after each is then the cheapest cure.
LARGE_CYCLE_BYTES = 8e6

# --- fragmentation ---

# Slack of this many times a filling buffer's own growth is stated apart from it.
SEPARATE_SLACK_RATIO = 0.5
# Any heap has some megabytes free.
MIN_FRAGMENTATION_BYTES = 16e6
# torch's pool grows by 20 MB at a time.
MIN_GPU_FRAGMENTATION_BYTES = 256e6
# From this share, a pool's free part has grown because more was in use for a moment.
MIN_PEAK_SHARE_OF_POOL_GROWTH = 0.7
# Of slack, to be added to the leak that pins it.
MIN_SLACK_BYTES = 2e6
# Less slack hardly changes that leak's rate.
MIN_SLACK_TO_LEAK_RATIO = 0.25
# Slack this many times the blocks that pin it is the problem itself.
DOMINANT_SLACK_RATIO = 4
# Of the growth in no live block, which the allocator must count as free.
MIN_FREE_SHARE = 0.5
# Of that growth, by which the process must grow. Otherwise live memory is only shrinking.
MIN_RESIDENT_SHARE = 0.5
# A heap grows in bursts, so with this much lost a slower pace is no end...
LARGE_SLACK_BYTES = 128e6
# ...unless the second half's rate is below this share of the first's.
NEARLY_STOPPED_RATIO = 0.15
# Small Python objects live in arenas of their own, and pin little.
MALLOC_BLOCKS_PER_PLAIN_OBJECT = 0.01
# About the size of an autograd node.
GRAPH_BYTES_PER_BLOCK = 500

# --- handles ---

# Fewer may be set-up.
MIN_NEW_HANDLES = {"envs": 4, "processes": 4, "threads": 5, "descriptors": 8, "segments": 4}
# With no steps to go by, starting workers one by one looks like a leak for this long.
MIN_HANDLE_SECONDS = 5.0
# Of the new handles, for one line to be named.
MIN_OPENING_LINE_SHARE = 0.25
# Of the new descriptors, which a pattern of targets needs to be named.
MIN_DESCRIPTOR_TARGET_SHARE = 0.24
# Of the segments' growth, in the process's own size, for them to be still mapped.
MIN_MAPPED_SEGMENT_SHARE = 0.5
# The share by which a bounded container's handles an item may miss a whole number.
HANDLES_PER_ITEM_TOLERANCE = 0.25
# The same for shared tensors, where nothing else ties them to the segments.
SEGMENTS_PER_ITEM_TOLERANCE = 0.15
# New handles in a holder, or new frames of a function, for it to be their keeper.
MIN_KEPT_HANDLES = 2
# In one streak of a scope's growth.
MIN_SCOPE_EVENTS = 3
# Of the loop, which that streak must cover. An episode's scope starts a new one.
MIN_SCOPE_STREAK_SHARE = 0.4
# Of the loop, after which the scope must still have grown.
MIN_SCOPE_END_SHARE = 0.7
# A scope's events and the census count its items at different moments.
SCOPE_COUNT_RATIO = 3

# --- recompile ---

# Of one function from one line. Warm-up and evaluation account for a few.
MIN_COMPILES = 6
# With no steps to go by, building a model may look like a loop.
MIN_COMPILES_WITHOUT_STEPS = 12
# Compiles with steps or updates between them.
MIN_COMPILE_MOMENTS = 4
# The last part of the run, in which there must still be a compile.
LATE_COMPILE_SHARE = 0.35
# The second half's compiles to the first's, below which they are ending.
SLOWED_COMPILES_RATIO = 0.25
# Round lengths, beyond which padding to buckets no longer bounds the compiles.
MAX_BUCKETS = 32
# About one executable.
MIN_COMPILE_BYTES = 4e6
# Of the run. Compiles that keep no memory still matter from here.
MIN_COMPILE_TIME_SHARE = 0.1

# --- copy-on-write ---

# By one worker. Any interpreter touches less by itself.
MIN_COPIED_BYTES = 24e6
# Of Python objects in one holder. Less cannot explain that.
MIN_INHERITED_BYTES = 32e6
# Of the run, that forked workers must have lived together, for copying that cannot be seen to leave it unjudged.
MIN_WORKER_LIFE_SHARE = 0.25
# Of what a worker copied, which that holder must be able to explain.
MIN_INHERITED_SHARE = 1 / 3
# What reading one object can copy, on average, where objects are many.
MAX_COPIED_BYTES_PER_OBJECT = 1024
# The last part of a worker's life, which gives the rate. Copying slows as fewer pages are left.
COPY_RATE_SHARE = 0.3

# --- Growth seen from outside ---

# By the resident size, which is noisy.
MIN_OUTSIDE_BYTES = 16e6
# A JVM's compiler and collector take their memory as it warms up.
MIN_JVM_BYTES = 32e6
# After warm-up. A shorter rise may be start-up.
MIN_OUTSIDE_SECONDS = 2.5
# Of the growth. With fewer new addresses, it fills what was already reserved.
MAX_NEW_MAPPINGS_SHARE = 0.1
# By the GPU driver's figure, which moves in large pieces.
MIN_DRIVER_BYTES = 128e6
# Of a pool's growth. Its size is known only at censuses, and the driver's figure is read between them.
POOL_SIZE_ERROR_SHARE = 0.1
# Of the bytes asked for. XLA's allocator splits a free block only if it is at least twice the request.
MAX_ROUNDING_RATIO = 1.0
# In one fit, which compares every pair of them.
MAX_DRIVER_LOOKS = 100

# --- redundant ---

# Once the buffer is full. Less is not worth a change of code.
MIN_SAVING_BYTES = 32e6
# A saving in frames from which it is `waste` and no note.
WASTED_FRAMES_BYTES = 200e6
# Of the limit: a saving of any kind from which it is `waste`.
WASTED_LIMIT_SHARE = 0.05
# A smaller observation is stored twice by nearly everyone, at little cost.
MIN_FRAME_BYTES = 1000
# Of the censuses. What is seen in fewer is a batch.
MIN_BUFFER_LIFE_SHARE = 0.6
# A list with more arrays than this is the buffer itself, and not its fields.
MIN_TRANSITIONS = 16
# Two copies are about one size. Otherwise one is a view, charged to the other.
SAME_SIZE_RATIO = 2
# A buffer's end size to its size now, from which the text says "when full".
NOT_YET_FULL_RATIO = 1.05

# --- unreleased ---

# Less is not worth a change of code.
MIN_UNRELEASED_BYTES = 32e6
# In a row, so that it has lasted while the work went on.
MIN_UNRELEASED_CENSUSES = 3
# Of the judged time. What goes sooner was about to be freed anyway.
MIN_UNRELEASED_SHARE = 0.25

# --- spike ---

# Smaller peaks are any batch's temporaries.
MIN_SPIKE_BYTES = 64e6
# Of the baseline. A lower peak hardly changes what the job must ask for.
MIN_SPIKE_SHARE = 0.2
# Of the limit, from which a peak is `waste`.
SPIKE_NEAR_LIMIT_SHARE = 0.75
# Of its process's life: how long a peak may last and still be short.
SHORT_PEAK_SHARE = 0.1
# The same in a short run.
SHORT_PEAK_SECONDS = 2.0
# Of the height, which a line must have had live to be named.
MIN_SPIKE_LINE_SHARE = 0.3
# To see that a slow peak fell again.
MIN_READINGS_AFTER_PEAK = 3
# Of the height. A baseline that rose this much before and falls after is a ramp that was freed.
RAMP_SHARE = 1 / 3

# --- wasted-cleanup, and the governor ---

# Fewer are set-up's, or one after each trial.
MIN_CLEANUP_CALLS = 5
# Of the run's time, from which the calls get a note.
NOTABLE_CLEANUP_SHARE = 0.005
# Of the run's time, from which collections that a cycle makes necessary are a leak.
COSTLY_CYCLE_SHARE = 0.1
# Of the run's time, from which calls that free nothing are `waste`.
COSTLY_CLEANUP_SHARE = 0.05
# Freed by each call. From here native/ takes a census before a call.
USEFUL_COLLECTION_BYTES = 128e3
# Freed by all the calls together.
USEFUL_COLLECTIONS_BYTES = 4e6
# To what one call frees. A long episode leaves several times the mean.
MAX_WAITING_GARBAGE_RATIO = 10
# That paid. One may have freed what set-up left.
MIN_GOVERNOR_COLLECTIONS = 2
# Freed by them together.
MIN_GOVERNOR_BYTES = 16e6

# --- Waste on a GPU ---

# Of a preallocated pool, never used.
MIN_IDLE_POOL_BYTES = 1e9
# Of JAX's limit. A pool that grew on demand stays below it.
PREALLOCATED_SHARE = 0.9
# The pool that is advised, with room for its own gaps...
POOL_TO_PEAK_RATIO = 1.25
# ...and for a compile's scratch memory.
POOL_SPARE_BYTES = 256e6
# Of the limit, from which a peak is `waste`. A GPU's is often chosen to be high.
GPU_SPIKE_NEAR_LIMIT_SHARE = 0.9
# Of the limit, by which a peak must exceed the baseline.
MIN_GPU_SPIKE_SHARE = 0.25

# --- Severity ---

# Of growth. Less may be a cache of the interpreter's.
MIN_FINDING_BYTES = 256e3
# The same inside a library, whose caches are larger.
MIN_LIBRARY_FINDING_BYTES = 1e6
# The first updates make gradients and the optimizer's state.
MIN_FINDING_AS_LEARNING_BEGINS_BYTES = 8e6
# Every script keeps a list of returns. Slower growth is a note...
MIN_LEAK_BYTES_PER_STEP = 100
# ...unless it would reach the limit within a month...
SLOW_LEAK_HORIZON_SECONDS = 30 * 86400
# ...and this much of it has been seen.
MIN_SLOW_LEAK_BYTES = 16e6
# The same, where no rate a step says that it is slow.
MIN_SLOW_LEAK_WITHOUT_STEPS_BYTES = 4e6
# However slowly it came, this much is a leak. One of 32 MB has reached it by the last census.
SURE_LEAK_BYTES = 24e6
# Of all that is still to fill. A smaller buffer is not why the run will not fit.
MIN_OVERFLOW_SHARE = 0.1
# A worker whose rate is this many times above or below the median is named.
ODD_WORKER_RATIO = 2.5
# Of two, neither is the odd one.
MIN_WORKERS_FOR_MEDIAN = 3

# --- The ledger and the post-mortem ---

# Of the longest window. A process that steps for this long sets the ledger's span.
MIN_STEPPING_SHARE = 0.25
# Of that span, for which a process must be judged to be in the ledger by itself.
MIN_OVERLAP_SHARE = 0.5
# A large process takes this long to give its memory back as it dies.
LAST_MOMENTS_SECONDS = 10.0
# Of a process's or a pool's memory, for a holder to be listed.
MIN_HOLDING_SHARE = 0.1
# Of the limit. With less left, a kill may have been for memory.
NEAR_LIMIT_SHARE = 0.1

# --- Inconclusive ---

# Warm-up included. A shorter run shows no health.
MIN_HEALTHY_SECONDS = 2.0
# The same with no probe.
MIN_HEALTHY_OUTSIDE_SECONDS = 5.0
# After this long, running longer is unlikely to give a process that can be judged.
AMPLE_SECONDS = 60.0
# How long a run that was too short is told to go on.
USUALLY_ENOUGH_SECONDS = 15.0
# Of a run with no steps, which must follow its last compile for the compiles to be set-up.
MIN_AFTER_COMPILES_SHARE = 1 / 3
# By which the readings of a flat run may rise.
MAX_LEVEL_BYTES = 2e6
# A process with no probe is worth naming from this size.
MIN_UNPROBED_BYTES = 32e6
# Of a rise in the readings: a part that is worth naming, or that keeps a run from being called healthy.
MIN_UNEXPLAINED_SHARE = 0.25
# In steps or on a node that was not judged, to be worth mentioning.
MIN_UNJUDGED_GROWTH_BYTES = 8e6

# --- Advice ---

# A tensor with more numbers is no scalar or short row, and .item() or .tolist() is no way to keep it.
MAX_PLAIN_NUMBERS = 64
# A run that was cut short gives each trial of `caulk bisect` about its own length, within these.
SHORTEST_BISECT_TRIAL_SECONDS = 60
LONGEST_BISECT_TRIAL_SECONDS = 600
# A function that calls itself is taken for a cycle's cause if the garbage has one for this share of its objects.
MIN_RECURSIONS_PER_OBJECT = 0.5

# --- caulk plan ---

# How far off a measured size may be, and a buffer's size from its first items.
PLAN_ERROR_SHARE = 0.04
# The same on a GPU, where the pool needs room between its blocks.
PLAN_ERROR_SHARE_ON_A_GPU = 0.15
# The same for a rate, which moves with the length of the episodes.
PLAN_RATE_ERROR_SHARE = 0.15
# The most that unexplained growth may add to each byte of a buffer or a leak.
MAX_PLANNED_OVERHEAD = 0.5
# A long job has a higher peak than its start had.
HIGHER_SPIKE_RATIO = 1.5
# At least this much is allowed for gradients, the optimizer's state and batches, if no update was seen.
UNSEEN_LEARNING_BYTES = 500e6
# An array with less still to be written is left out.
MIN_PLANNED_ARRAY_BYTES = 1e6
# An array is taken for a buffer if it has a row written for this many steps.
MOST_ENVS_PER_ROW = 64
# A request is so much above the top of the range: a scheduler that polls counts the libraries' own pages too.
REQUEST_MARGIN_SHARE = 0.03
MIN_REQUEST_MARGIN_BYTES = 300e6
# A smaller request is rounded to quarters.
WHOLE_GIBIBYTES_FROM = 4

# --- Leak tests ---

# A holder's growth costs the allocator a little more than the census counts.
ALLOCATOR_OVERHEAD_RATIO = 1.25
# Less is the interpreter's own coming and going.
TEST_NOISE_BYTES = 4e3
# The same for resident sizes and garbage, which are noisier.
TEST_RESIDENT_NOISE_BYTES = 256e3
# Of growth by malloc's count, with no cause, that keeps a test from passing.
TEST_MIN_C_BYTES = 64e3
# The same by the resident size.
TEST_MIN_RESIDENT_BYTES = 16e6

# --- caulk compare ---

# A rate is good to about a tenth, and one for each episode moves as the agent learns.
CHANGED_RATE_RATIO = 1.5
# Two runs of one program differ by less.
CHANGED_SIZE_RATIO = 1.25
# The same in a small program.
CHANGED_SIZE_BYTES = 32e6
# Whether a reading catches a short peak is luck, so a peak must change by more.
CHANGED_PEAK_RATIO = 1.5
# The same in a small program.
CHANGED_PEAK_BYTES = 200e6
# Runs whose lengths are nearer than this count as equally long.
SAME_LENGTH_RATIO = 1.1
