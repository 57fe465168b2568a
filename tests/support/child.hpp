#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string>
#include <thread>

// How a child ended: "exit 0" if all went well. One that hangs is killed.
inline std::string await_child(pid_t child, std::chrono::seconds patience) {
  if (child < 0) return "fork failed";
  const auto deadline = std::chrono::steady_clock::now() + patience;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) != child) {
    if (std::chrono::steady_clock::now() > deadline) {
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
      return "hung";
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return WIFEXITED(status) ? "exit " + std::to_string(WEXITSTATUS(status))
                           : strsignal(WTERMSIG(status));
}

// For what cannot be undone in a process. Catch2's macros do not work there, so `job` throws.
inline std::string run_in_child(const auto& job,
                                std::chrono::seconds patience = std::chrono::seconds(20)) {
  std::cout.flush();
  const pid_t child = fork();
  if (child != 0) return await_child(child, patience);
  try {
    job();
  } catch (const std::exception& error) {
    std::cerr << "in the child: " << error.what() << '\n';
    _exit(1);
  }
  std::exit(0);
}

inline void expect(bool condition, const std::string& failure) {
  if (!condition) throw std::runtime_error(failure);
}
