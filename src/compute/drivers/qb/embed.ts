import { closeSync, openSync, readFileSync } from "node:fs";
import { addressInProcess, libc, openForGood } from "../../../host/native.js";
import type { Python } from "./locate.js";

// Runs Python inside this process, through its stable ABI. A process has one interpreter, which is never shut down.

const RTLD_GLOBAL = 0x100;
const LOCK_EX = 2;
const PY_FILE_INPUT = 257;

type PyObject = bigint | null;

/**
 * Runs the module in a file, unless another thread has, and gives the address that one of its variables holds.
 * A C function made by ctypes is the safe way in from then on: it takes and releases Python's global lock within one
 * call, whereas a worker that is terminated between two calls would keep the lock for ever.
 */
export function addressInModule(python: Python, file: string, moduleName: string, variable: string): bigint {
  // Worker threads share no JavaScript lock, but each process has a folder of its own here.
  const lock = openSync("/proc/self", "r");
  try {
    libc("int flock(int fd, int operation)")(lock, LOCK_EX);
    loadGlobally(python.library);
    if (libc("int Py_IsInitialized()")()) libc("int PyGILState_Ensure()")();
    else initialize(python);
    try {
      const find = libc("void *PyObject_GetAttrString(void *object, const char *name)");
      return libc("void *PyLong_AsVoidPtr(void *number)")(checked(find(runOnce(file, moduleName), variable)));
    } finally {
      // The thread keeps its state in Python, which is slow to make for each call.
      libc("void *PyEval_SaveThread()")();
    }
  } finally {
    closeSync(lock);
  }
}

/** Extension modules expect to find Python's symbols in the process. One that is there already is kept. */
function loadGlobally(library: string): void {
  // Bound first, because looking up a symbol clears the last error.
  const lastError = libc("const char *dlerror()");
  if (addressInProcess("Py_IsInitialized")) return;
  if (!openForGood(library, RTLD_GLOBAL)) throw new Error(lastError());
}

function initialize({ executable, path }: Python): void {
  // From its executable's name, Python finds its standard library and its virtual environment.
  const wideName = libc("void *Py_DecodeLocale(const char *text, size_t *size)")(executable, null);
  libc("void Py_SetProgramName(void *name)")(wideName);
  libc("void Py_InitializeEx(int takesSignals)")(0);
  const folders = `[os.fsdecode(folder.encode()) for folder in ${JSON.stringify(path)}]`;
  libc("int PyRun_SimpleString(const char *code)")(`import os, sys; sys.path[:] = ${folders}`);
}

function runOnce(file: string, moduleName: string): PyObject {
  const modules = libc("void *PyImport_GetModuleDict()")();
  const compile = libc("void *Py_CompileString(const char *source, const char *file, int start)");
  const execute = libc("void *PyImport_ExecCodeModule(const char *name, void *code)");
  return (
    libc("void *PyDict_GetItemString(void *dictionary, const char *key)")(modules, moduleName) ??
    checked(execute(moduleName, checked(compile(readFileSync(file, "utf8"), file, PY_FILE_INPUT))))
  );
}

function checked(result: PyObject): PyObject {
  if (result) return result;
  const [type, value, traceback] = [[null], [null], [null]];
  libc("void PyErr_Fetch(_Out_ void **type, _Out_ void **value, _Out_ void **traceback)")(type, value, traceback);
  const text = libc("void *PyObject_Str(void *object)")(value[0]);
  throw new Error(libc("const char *PyUnicode_AsUTF8(void *text)")(text));
}
