// What the tests read: a record of calls, and a list of faults.
#pragma once

#include <string_view>

#include "common.h"

void note(std::string_view kind, int device, u64 bytes = 0, std::string_view name = "");
void note_fault(const std::string& what);

// After a kernel has failed, every wait fails, until the faults are taken.
void note_failed_launch(const std::string& what);
void require_no_failed_launch();
