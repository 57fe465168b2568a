#pragma once

#include <fstream>

#include "../support/catch.hpp"
#include "../support/scratch.hpp"
#include "perf_shim/config/configuration.hpp"

// The settings of root's job, with files that only this test sees.
struct Reading : perf_shim::Configuration {
  explicit Reading(std::vector<std::string> variables, const std::string& policy = "",
                   const std::string& own = "") {
    const ScratchDirectory scratch;
    directory = scratch.path.string() + '/';
    if (!policy.empty()) std::ofstream(directory + "policy") << policy;
    if (!own.empty()) {
      std::ofstream(directory + "own") << own;
      variables.push_back("PERF_SHIM_CONFIG=" + directory + "own");
    }
    Configuration::operator=(
        perf_shim::read_configuration({.environment = {variables.begin(), variables.end()},
                                       .administrator_file = directory + "policy",
                                       .user = 0}));
  }

  [[nodiscard]] std::string shown(std::string_view key) const {
    return perf_shim::find_option(key)->show(settings);
  }

  [[nodiscard]] std::string source(std::string_view key) const {
    return without_directory(origins.at(perf_shim::find_option(key)).source);
  }

  // One on each line.
  [[nodiscard]] std::string complaints() const {
    std::string text;
    for (const std::string& message : problems.messages())
      text += (text.empty() ? "" : "\n") + message;
    return without_directory(text);
  }

  [[nodiscard]] std::string without_directory(std::string text) const {
    for (auto at = text.find(directory); at != std::string::npos; at = text.find(directory)) {
      text.erase(at, directory.size());
    }
    return text;
  }

  std::string directory;
};
