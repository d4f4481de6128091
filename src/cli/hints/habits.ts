// What users of Slurm, Docker, torchrun, task-spooler and nvidia-smi type, and what chipmux has in its place.

interface Habit {
  /** The commands that it is right for, with commas between. A group's name stands for the word after it. */
  on: string;
  /** The flags or commands of other tools, with spaces between. */
  theirs: string;
  /** What the flag's value, or the word after the command, must match. A flag without it is a switch. */
  value?: RegExp;
  /** What to type instead, with `$1` for a group of `value`. If it is empty, nothing. If absent, no line will do. */
  ours?: string | ((value: string) => string);
  /** The value is a variable, which goes before `chipmux`. */
  isVariable?: boolean;
  note?: string;
}

const RUN = "run,batch";
const LEASING = `${RUN},hold,container`;
const NAMING = `${LEASING},slice run`;
const TIMED = `${RUN},container,wait,rerun`;

const ANY = /^(.*)$/s;
/** Also Slurm's `gpu:a100:2`. */
const COUNT = /^(?:[a-z][\w-]*:)*([1-9]\d*|all)$/i;
/** Slurm's `90`, `1:30:00` and `2-12`, or a time as chipmux writes it. */
const TIME = /^(\d+-)?\d+(:\d+){0,2}$|^(\d[\d.]*[a-z]+)+$/i;
const GPUS = "--gpus --gpu -G --gres --gpus-per-node --gpus-per-task --num-gpus --ngpus";
const LIMIT = "--time -t --time-limit --walltime --duration";
const PROCESSES = "--nproc-per-node --nproc --ntasks --ntasks-per-node";

/** Slurm counts from the largest unit, which is minutes unless there are days or three fields. */
function fromSlurmTime(time: string): string {
  if (/[a-z]/i.test(time)) return time;
  const fields = time.split(/[-:]/).map(Number);
  const units = time.includes("-") ? "dhms" : fields.length === 3 ? "hms" : "ms";
  return fields.map((amount, index) => (amount > 0 ? `${amount}${units[index]}` : "")).join("") || "0";
}

/** The first row that fits counts. A command's own flags never get here. */
// biome-ignore format: a row to a line
export const FLAG_HABITS: Habit[] = [
  { on: LEASING, theirs: `${GPUS} --tpus --npus --count --num-chips`, value: COUNT, ours: "--chips $1" },
  { on: LEASING, theirs: "--gres", value: /^gpu(:[a-z][\w-]*)?$/i, ours: "--chips 1" },
  { on: LEASING, theirs: `${GPUS} -g --gpu-ids --gpu-indices`, value: /^"?(?:device=)?(\d[\d,]*)"?$/, ours: "--devices cuda:$1" },
  { on: LEASING, theirs: `${GPUS} --device`, value: /^(?![a-z]\w*:\d)/i, note: "Ask for a number of devices with --chips N, or name them as `chipmux ls` does, with --devices ID,..." },
  { on: LEASING, theirs: "--exclusive", ours: "--chips all" },
  { on: LEASING, theirs: "--nodes --node --nnodes -N", value: /^1$/, ours: "", note: "A lease is always on one host." },
  { on: LEASING, theirs: "--nodes --node --nnodes -N", value: ANY, note: "A lease is on one host, and --chips N says how many devices. For a TPU slice, see `chipmux slice run --help`." },
  { on: RUN, theirs: PROCESSES, value: ANY, note: "chipmux starts a command once, so let a launcher start the copies: chipmux run --chips 4 -- torchrun --nproc-per-node 4 train.py" },
  { on: "slice run", theirs: PROCESSES, value: ANY, note: "Each host runs one process, or with --per-chip one for each chip." },
  { on: "slice run", theirs: `${GPUS} --chips -n --tpus --nodes --nnodes -N`, value: ANY, note: "A run takes whole slices. Choose their size with --type, such as v6e-32, and their number with --slices." },
  { on: LEASING, theirs: "--mem --mem-per-cpu --mem-per-gpu --memory", value: /^\d/, ours: "", note: "A job's memory is not limited." },
  { on: LEASING, theirs: "--cpus-per-task --cpus -c", value: /^\d/, note: "A job on an accelerator shares all the host's cores, so leave this out. For a job on cores alone, use --kind cpu --chips N." },
  { on: "container", theirs: "-d --detach -e --env -v --volume -p --publish -w --workdir -i -it --rm --network --shm-size --ipc", value: ANY, note: "The engine's own options go after its `run`: chipmux container -- docker run OPTIONS IMAGE" },
  { on: "run", theirs: "-p --publish", value: /^\d/, ours: "", note: "A job listens on the host's own ports." },
  { on: NAMING, theirs: "--partition -p --account -A --qos", value: ANY, ours: "", note: "There are no partitions, accounts or priorities to choose from." },

  { on: `${RUN},container`, theirs: LIMIT, value: /^(0[-:0]*|unlimited|infinite)$/i, ours: "", note: "Without --timeout, only the host's policy limits a job's time." },
  { on: TIMED, theirs: `${LIMIT} --for`, value: TIME, ours: (time) => `--timeout ${fromSlurmTime(time)}` },
  { on: "hold,extend", theirs: `${LIMIT} --timeout`, value: TIME, ours: (time) => `--for ${fromSlurmTime(time)}` },
  { on: "slice run", theirs: `${LIMIT} --timeout`, value: TIME, note: "A slice run has no time limit. Give the command one, as in: -- timeout 2h python train.py" },
  { on: NAMING, theirs: "--immediate -I", ours: "--no-wait" },
  { on: NAMING, theirs: "--job-name -J --label -L", value: ANY, ours: "--name $1" },
  { on: LEASING, theirs: "--comment", value: ANY, ours: "--note $1" },
  { on: `${RUN},container`, theirs: "--dependency --depends-on", value: /^(?!after(?!ok:)|singleton)/, ours: (ids) => `--after ${ids.replace(/afterok:|\s/g, "").replaceAll(":", ",")}` },
  { on: `${RUN},container`, theirs: "--dependency -D", value: /^(after|singleton|\d+$)/, note: "--after ID starts a job once another has succeeded. To start it however that one ends, run `chipmux wait ID` first." },
  { on: `${RUN},slice run`, theirs: "--max-restarts --max-retries --retry --restart", value: /^(?:on-failure:)?(\d+)$/, ours: "--retries $1" },
  { on: `${RUN},slice run`, theirs: "--requeue --restart", value: ANY, note: "--retries N starts a job again after a failure, up to N times." },

  { on: `${RUN},slice run,rerun`, theirs: "--background --bg --daemon -dit -itd", ours: "--detach" },
  { on: "hold", theirs: "-d --detach", ours: "", note: "`hold` returns as soon as it has the devices." },
  { on: "run", theirs: "-i -t -it -ti --interactive --tty --pty", ours: "", note: "The command has this terminal already." },
  { on: "run", theirs: "--rm", ours: "", note: "`run` makes no container, so there is none to remove." },
  { on: "run", theirs: "-v --volume --image --shm-size", value: /^\d|[:/]/, note: "`run` makes no container. For one, use: chipmux container -- docker run OPTIONS IMAGE" },
  { on: RUN, theirs: "-e --env --export", value: /^(?:ALL,)?(\w+=(?:(?!,\w+=).)*)$/s, ours: "", isVariable: true, note: "A job inherits chipmux's variables." },
  { on: "run", theirs: "-o --output -e --error", value: /[./%]/, note: "Redirect the output with > FILE 2>&1, or use --detach and read it with `chipmux logs`." },
  { on: RUN, theirs: "-e --env --export --env-file", value: ANY, note: "A job inherits chipmux's variables, so export them in this shell." },
  { on: "batch", theirs: "-o --output --error", value: ANY, note: "Each line gets a log of its own, in the folder that --logs names." },
  { on: `${RUN},slice run`, theirs: "--chdir -D --workdir --cwd", value: ANY, note: "A job starts in the current folder, so cd there first." },
  { on: "run,slice run", theirs: "--wrap", value: ANY, ours: "-- bash -c $1" },
  { on: RUN, theirs: "--array -a", value: ANY, note: "Give `batch` a line for each job: for i in 1 2 3; do echo \"python train.py $i\"; done | chipmux batch" },
  { on: "batch", theirs: "--parallel -P -S", value: COUNT, ours: "--jobs $1" },

  { on: "ls", theirs: `${GPUS} --chips -n --devices`, value: ANY, note: "To run something on devices, begin with `run`: chipmux run --chips 2 -- python train.py" },
  { on: "ls", theirs: "-L --list-gpus -a --all", ours: "", note: "`ls` lists every accelerator already." },
  { on: "ls", theirs: "-l --loop -lms --loop-ms -w --watch", value: ANY, note: "To watch the devices, use `chipmux top`." },
  { on: "ls", theirs: "-i --id --query-compute-apps", value: ANY, note: "For the processes on a device, use `chipmux who ID`." },
  { on: "ls,who,queue,jobs,usage", theirs: "--query --query-gpu --format --csv -q -x -o", value: ANY, note: "For output that a program can read, use --json." },
  { on: "queue", theirs: "-u --user --me -a --all", value: ANY, note: "`queue` shows everybody's leases and requests. To choose by user or state, use `chipmux jobs`." },
  { on: "jobs", theirs: "-a --all", ours: "--limit all" },
  { on: "jobs", theirs: "--me", ours: "", note: "`jobs` lists your own jobs, unless you are root." },
  { on: "jobs", theirs: "-j --job --jobs", value: ANY, ours: "$1" },
  { on: "logs,slice logs", theirs: "-F", ours: "--follow" },
  { on: "cancel,free", theirs: "-9 -KILL", ours: "--grace 0" },
  { on: "cancel", theirs: "-f --force", ours: "--grace 0" },
  { on: "cancel", theirs: "--me", ours: "--all" },
  { on: "free", theirs: "-f --force", ours: "--yes" },
];

// biome-ignore format: a row to a line
export const COMMAND_HABITS: Habit[] = [
  { on: "chipmux", theirs: "list devices gpus info sinfo smi nvidia-smi", ours: "ls" },
  { on: "chipmux", theirs: "ps status squeue qstat", value: /^(?!--json)./, ours: "jobs" },
  { on: "chipmux", theirs: "ps status squeue qstat", ours: "queue" },
  { on: "chipmux", theirs: "history sacct inspect show", ours: "jobs" },
  { on: "chipmux", theirs: "srun exec launch start", ours: "run" },
  { on: "chipmux", theirs: "submit sbatch qsub", ours: "run --detach" },
  { on: "chipmux", theirs: "salloc alloc allocate reserve lease", ours: "hold" },
  { on: "chipmux", theirs: "kill stop reset", value: /^\w+:\d/, ours: "free" },
  { on: "chipmux", theirs: "kill stop rm scancel qdel", ours: "cancel" },
  { on: "chipmux", theirs: "attach tail", ours: "logs --follow" },
  { on: "chipmux", theirs: "restart retry requeue", ours: "rerun" },
  { on: "chipmux", theirs: "watch monitor stats dmon", ours: "top" },
  { on: "chipmux", theirs: "pmon", ours: "who" },
  { on: "chipmux", theirs: "check diagnose", ours: "doctor" },
  { on: "slice", theirs: "list ps status queue jobs", ours: "ls" },
  { on: "slice", theirs: "exec launch", ours: "run" },
  { on: "slice", theirs: "submit", ours: "run --detach" },
  { on: "slice", theirs: "kill cancel", ours: "stop" },
  { on: "slice", theirs: "start create", ours: "up" },
];

export function findHabit(habits: Habit[], on: string, typed: string, value = ""): Habit | undefined {
  return habits.find(
    (habit) =>
      habit.on.split(",").includes(on) && habit.theirs.split(" ").includes(typed) && (habit.value?.test(value) ?? true),
  );
}
