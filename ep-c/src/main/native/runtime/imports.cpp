#include "imports.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace ep4j::runtime {
namespace {

#if defined(__x86_64__)
constexpr unsigned kCallSlot = R_X86_64_JUMP_SLOT, kAddressSlot = R_X86_64_GLOB_DAT;
#else
constexpr unsigned kCallSlot = R_AARCH64_JUMP_SLOT, kAddressSlot = R_AARCH64_GLOB_DAT;
#endif

struct Library {
  std::string name;
  uintptr_t base = 0;
  const Elf64_Dyn* dynamic = nullptr;
  // The range that the loader makes read-only once it has filled it.
  uintptr_t protected_start = 0, protected_end = 0;
};

std::mutex mutex;
auto& redirected = *new std::set<const Elf64_Dyn*>{_DYNAMIC};

uintptr_t page_of(uintptr_t address) { return address & ~static_cast<uintptr_t>(getpagesize() - 1); }

std::vector<Library> loaded_libraries() {
  std::vector<Library> libraries;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* list) {
        Library library{info->dlpi_name, info->dlpi_addr};
        for (const Elf64_Phdr* segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; ++segment) {
          const uintptr_t start = library.base + segment->p_vaddr;
          if (segment->p_type == PT_DYNAMIC) library.dynamic = reinterpret_cast<const Elf64_Dyn*>(start);
          if (segment->p_type == PT_GNU_RELRO) {
            library.protected_start = page_of(start);
            library.protected_end = page_of(start + segment->p_memsz);
          }
        }
        static_cast<std::vector<Library>*>(list)->push_back(library);
        return 0;
      },
      &libraries);
  return libraries;
}

bool is_handle_of(void* handle, const Library& library) {
  link_map* map;
  return dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && map->l_ld == library.dynamic;
}

uintptr_t dynamic_value(const Library& library, Elf64_Sxword tag) {
  for (const Elf64_Dyn* entry = library.dynamic; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// The loader adds the library's base to an address only if the dynamic section is writable.
template <typename T>
const T* dynamic_table(const Library& library, Elf64_Sxword tag) {
  const uintptr_t address = dynamic_value(library, tag);
  return reinterpret_cast<const T*>(address < library.base ? address + library.base : address);
}

bool write_slot(const Library& library, uintptr_t slot, void* value) {
  const bool is_protected = slot >= library.protected_start && slot < library.protected_end;
  void* page = reinterpret_cast<void*>(page_of(slot));
  if (is_protected && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(reinterpret_cast<void**>(slot), value, __ATOMIC_RELEASE);
  return !is_protected || mprotect(page, 1, PROT_READ) == 0;
}

bool redirect(const Library& library, std::initializer_list<Redirect> redirects) {
  const auto* symbols = dynamic_table<Elf64_Sym>(library, DT_SYMTAB);
  const auto* names = dynamic_table<char>(library, DT_STRTAB);
  bool written = true;
  for (const auto& [table, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
    const auto* relocations = dynamic_table<Elf64_Rela>(library, table);
    // The relocations that name no symbol come first, and a large library has many.
    const size_t first = table == DT_RELA ? dynamic_value(library, DT_RELACOUNT) : 0;
    for (size_t i = first, count = dynamic_value(library, size) / sizeof(Elf64_Rela); i < count; ++i) {
      const auto type = ELF64_R_TYPE(relocations[i].r_info);
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocations[i].r_info)];
      if ((type != kCallSlot && type != kAddressSlot) || symbol.st_shndx != SHN_UNDEF) continue;
      for (const Redirect& wanted : redirects) {
        if (std::strcmp(names + symbol.st_name, wanted.name) == 0) {
          written &= write_slot(library, library.base + relocations[i].r_offset, wanted.replacement);
        }
      }
    }
  }
  return written;
}

}  // namespace

bool redirect_imports(void* handle, std::initializer_list<Redirect> redirects) {
  for (const Library& library : loaded_libraries()) {
    if (is_handle_of(handle, library)) {
      const std::lock_guard lock(mutex);
      redirected.insert(library.dynamic);
      return redirect(library, redirects);
    }
  }
  return false;
}

void redirect_other_imports(std::initializer_list<Redirect> redirects) {
  for (const Library& library : loaded_libraries()) {
    // This waits for another thread that is still loading the library, and keeps the library loaded meanwhile.
    void* handle = dlopen(library.name.empty() ? nullptr : library.name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    if (is_handle_of(handle, library)) {
      const std::lock_guard lock(mutex);
      if (redirected.count(library.dynamic) == 0) redirect(library, redirects);
    }
    dlclose(handle);
  }
}

}  // namespace ep4j::runtime
