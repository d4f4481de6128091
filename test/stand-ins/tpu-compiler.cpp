// Stands in for the part of libtpu that compiles for a TPU that is not there. It has no client, so it cannot start.
//
// It prints on stderr the topology that it is asked for. A program's executable is its own text. The rest is set:
//   COMPILER_GENERATIONS  the generations that it knows, if not all
//   COMPILER_REFUSAL      a status code and a message, with which it refuses every program
//   COMPILER_MEMORY       a program's bytes of code, arguments, outputs and temporaries, and its peak
//   COMPILER_HLO          a file with the HloModuleProto of every program

#include <fstream>
#include <iostream>
#include <sstream>

#include "pjrt-table.h"

namespace {

constexpr int INVALID_ARGUMENT = 3;
constexpr uintptr_t STRING = 0, INTEGER = 1;
constexpr uintptr_t MEMORY_LIMIT = uintptr_t{16} << 30;

std::string text_at(Args field) { return {reinterpret_cast<char *>(field[0]), field[1]}; }

std::string &executable_of(Args args) { return *reinterpret_cast<std::string *>(args[2]); }

std::string describe_option(Args option) {
  std::string described = text_at(option + 2) + "=";
  if (option[4] == STRING) return described + text_at(option + 5);
  for (size_t index = 0; index < option[6]; index++)
    described += (index ? "," : "") + std::to_string(reinterpret_cast<Args>(option[5])[index]);
  return described;
}

void *create_topology(Args args) {
  const std::string name = text_at(args + 2), generation = name.substr(0, name.find(':'));
  if (!strstr(setting("COMPILER_GENERATIONS", generation.c_str()), generation.c_str()))
    return new Error{INVALID_ARGUMENT, "no such generation"};
  std::cerr << "topology " << name;
  for (size_t index = 0; index < args[5]; index++)
    std::cerr << " " << describe_option(reinterpret_cast<Args>(args[4]) + 7 * index);
  std::cerr << std::endl;
  args[6] = 1;
  return nullptr;
}

void *give_attributes(Args args) {
  static const char name[] = "device_memory_bytes_limit";
  static uintptr_t limit[] = {56, 0, word(name), strlen(name), INTEGER, MEMORY_LIMIT, 1};
  args[3] = 1;
  args[4] = word(limit);
  return nullptr;
}

void *compile(Args args) {
  if (const char *refusal = getenv("COMPILER_REFUSAL")) return new Error{atoi(refusal), strchr(refusal, ' ') + 1};
  args[7] = word(new std::string(text_at(reinterpret_cast<Args>(args[3]) + 2)));
  return nullptr;
}

void *give_memory(Args args) {
  std::istringstream(setting("COMPILER_MEMORY", "")) >> args[3] >> args[4] >> args[5] >> args[7] >> args[13];
  return nullptr;
}

void *serialize(Args args) {
  args[6] = reinterpret_cast<uintptr_t>(succeed);
  return give_text(args, executable_of(args).c_str());
}

/** It is asked twice: for the size, and then with room for the bytes. */
void *give_hlo(Args args) {
  std::ifstream file(setting("COMPILER_HLO", ""), std::ios::binary);
  const std::string hlo{std::istreambuf_iterator<char>(file), {}};
  Args program = reinterpret_cast<Args>(args[3]);
  if (program[2]) hlo.copy(reinterpret_cast<char *>(program[2]), program[3]);
  program[3] = hlo.size();
  program[4] = word("hlo");
  program[5] = strlen("hlo");
  return nullptr;
}

}  // namespace

extern "C" void *GetPjrtApi() {
  static uintptr_t descriptions[] = {1};
  Function *f = start_table();
  f[24] = f[83] = succeed;
  f[25] = give_attributes;
  f[26] = [](Args args) { return give_text(args, "TPU stand-in"); };
  f[40] = [](Args args) -> void * { return delete &executable_of(args), nullptr; };
  f[48] = give_hlo;
  f[49] = serialize;
  f[82] = create_topology;
  f[86] = [](Args args) -> void * { return args[3] = word(descriptions), args[4] = 1, nullptr; };
  f[89] = compile;
  f[96] = give_memory;
  return &api;
}
