/** Which of the doctor's checks to run. */
export const CHECK_FLAGS = {
  only: {
    value: "ID,...",
    isList: true,
    help: "run only the checks whose ids begin like this, such as jax or storage",
  },
  skip: { value: "ID,...", isList: true, help: "leave out the checks whose ids begin like this" },
} as const;
