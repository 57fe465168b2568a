#pragma once

#include <filesystem>
#include <fstream>
#include <map>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/host/board.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

using namespace perf_shim;
namespace fs = std::filesystem;

inline constexpr std::uint64_t own_tenant = 7;

// A board, one process that reads it, and the files of its neighbours.
struct Host {
  // As a heartbeat does, which wakes nobody.
  void write(const std::string& name, const Block& bytes, const std::string& tail = "") {
    std::ofstream& file = files.try_emplace(name, directory / name).first->second;
    file.seekp(0).write(reinterpret_cast<const char*>(bytes.data()), record_bytes)
        << tail << std::flush;
  }
  void put(const std::string& name, const Block& bytes) {
    write(name, bytes);
    fs::permissions(directory / name, static_cast<fs::perms>(0644));
  }
  Board::View read(std::int64_t later_ns = 0) {
    return reader.read("1-1", own_tenant, now_ns + later_ns);
  }

  std::int64_t now_ns = wall_clock_ns();
  Record record{.presence = {.tenant_class = TenantClass::bulk}, .written_ns = now_ns};
  ScratchDirectory scratch;
  fs::path directory = scratch.path / "board";
  Board reader{directory};
  std::map<std::string, std::ofstream> files;  // as their processes keep them open
};
