#include <math.h>
#include <string.h>

#include "base/units.h"
#include "render/render.h"

static const char *string_of(const json_t *object, const char *key)
{
    const char *string = tkn_json_get_string(object, key);
    return string ? string : "-";
}

static tkn_label whole_of(const json_t *object, const char *key)
{
    return tkn_label_whole(tkn_json_get_number(object, key), "");
}

static tkn_label bytes_of(const json_t *object, const char *key)
{
    return tkn_label_bytes(tkn_json_get_number(object, key));
}

void tkn_render_device(const json_t *environment, const char *device, tkn_text *out)
{
    const json_t *about = json_object_get(environment, "cpu");
    /* The GPUs that CUDA sees come first, in its order. */
    if (strncmp(device, "cuda:", 5) == 0)
        about = json_array_get(json_object_get(environment, "gpus"), strtoul(device + 5, NULL, 10));
    const char *name = strcmp(device, "auto") == 0 ? NULL : tkn_json_get_string(about, "name");
    if (name)
        tkn_text_addf(out, "%s (%s)", name, device);
    else
        tkn_text_add(out, device);
}

static void add_libraries(json_t *libraries, tkn_text *out)
{
    tkn_table table = {0};
    tkn_table_column(&table, "library", false);
    tkn_table_column(&table, "version", false);
    tkn_table_column(&table, "loaded from", false);
    const char *name;
    json_t *library;
    json_object_foreach (libraries, name, library) {
        tkn_table_cell(&table, "%s", name);
        tkn_table_cell(&table, "%s", string_of(library, "version"));
        tkn_table_cell(&table, "%s",
                       string_of(library, json_object_get(library, "error") ? "error" : "path"));
    }
    tkn_table_finish(&table, TKN_STYLE_TEXT, out);
}

static void add_processes(const json_t *processes, tkn_text *out)
{
    TKN_AUTO(tkn_text) line = {0};
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        tkn_text_addf(&line, "%spid %s (%s)", i ? ", " : "", whole_of(process, "pid").text,
                      bytes_of(process, "memory_bytes").text);
    }
    tkn_render_itemf(out, "  processes", "%s",
                     line.length                ? line.data
                     : json_is_array(processes) ? "none"
                                                : "-");
}

static void add_gpu(const json_t *gpu, tkn_text *out)
{
    const bool visible = !isnan(tkn_json_get_number(gpu, "ordinal"));
    char label[64];
    snprintf(label, sizeof label, "cuda:%s", whole_of(gpu, "ordinal").text);
    tkn_text_add(out, "\n");
    tkn_render_itemf(out, visible ? label : "Hidden", "%s, which nvidia-smi calls GPU %s",
                     string_of(gpu, "name"), whole_of(gpu, "index").text);
    tkn_render_itemf(out, "  identity", "%s on bus %s", string_of(gpu, "uuid"),
                     string_of(gpu, "bus_id"));
    if (visible)
        tkn_render_itemf(out, "  chip", "compute capability %s, %s SMs, %s of L2",
                         string_of(gpu, "compute_capability"), whole_of(gpu, "sms").text,
                         bytes_of(gpu, "l2_bytes").text);
    tkn_render_itemf(out, "  memory", "%s, %s free", bytes_of(gpu, "memory_bytes").text,
                     bytes_of(gpu, "memory_free_bytes").text);
    tkn_render_itemf(out, "  clocks", "SM %s of %s MHz, memory %s of %s MHz",
                     whole_of(gpu, "sm_clock_mhz").text, whole_of(gpu, "max_sm_clock_mhz").text,
                     whole_of(gpu, "memory_clock_mhz").text,
                     whole_of(gpu, "max_memory_clock_mhz").text);
    TKN_AUTO(tkn_text) throttle = {0};
    tkn_json_add_plain(&throttle, json_object_get(gpu, "throttle"));
    tkn_render_itemf(out, "  power", "%s of %s W, %s °C%s%s", whole_of(gpu, "power_w").text,
                     whole_of(gpu, "power_limit_w").text, whole_of(gpu, "temperature_c").text,
                     throttle.length ? ", throttled by " : "", tkn_text_get(&throttle));
    tkn_render_itemf(out, "  link", "PCIe %s x%s (at most %s x%s), active NVLinks %s",
                     whole_of(gpu, "pcie_generation").text, whole_of(gpu, "pcie_width").text,
                     whole_of(gpu, "max_pcie_generation").text,
                     whole_of(gpu, "max_pcie_width").text, whole_of(gpu, "nvlinks").text);
    add_processes(json_object_get(gpu, "other_processes"), out);
}

static void add_ordinals(const json_t *variables, tkn_text *out)
{
    const char *visible = tkn_json_get_string(variables, "CUDA_VISIBLE_DEVICES");
    const char *order = tkn_json_get_string(variables, "CUDA_DEVICE_ORDER");
    const char *sorted = order && strcmp(order, "PCI_BUS_ID") == 0
                             ? "by bus id, as nvidia-smi does (CUDA_DEVICE_ORDER=PCI_BUS_ID)"
                             : "fastest first, which may differ from nvidia-smi (set "
                               "CUDA_DEVICE_ORDER=PCI_BUS_ID to match it)";
    if (visible)
        tkn_render_itemf(out, "Ordinals",
                         "CUDA sorts the cards %s. CUDA_VISIBLE_DEVICES='%s' then picks from "
                         "that list, and its picks become cuda:0, cuda:1 and so on.",
                         sorted, visible);
    else
        tkn_render_itemf(out, "Ordinals",
                         "CUDA numbers the cards %s. CUDA_VISIBLE_DEVICES is not set, so it "
                         "hides none.",
                         sorted);
}

void tkn_render_environment(const json_t *environment, tkn_text *out)
{
    const json_t *cpu = json_object_get(environment, "cpu"),
                 *gpus = json_object_get(environment, "gpus");
    json_t *variables = json_object_get(environment, "variables"), *value;
    tkn_render_itemf(out, "Version", "%s", string_of(environment, "truekern"));
    tkn_render_itemf(out, "System", "%s, %s, %s", string_of(environment, "os"),
                     string_of(environment, "kernel"), string_of(environment, "machine"));
    tkn_render_itemf(out, "CPU", "%s, %s threads, %s of memory", string_of(cpu, "name"),
                     whole_of(cpu, "threads").text, bytes_of(cpu, "memory_bytes").text);
    if (tkn_json_get_string(environment, "cuda"))
        tkn_render_itemf(out, "Driver", "%s, for CUDA %s", string_of(environment, "driver"),
                         string_of(environment, "cuda"));
    if (tkn_json_get_string(environment, "cuda_error"))
        tkn_render_itemf(out, "No GPU", "%s", string_of(environment, "cuda_error"));
    const char *name;
    json_object_foreach (variables, name, value)
        if (json_is_string(value))
            tkn_render_itemf(out, "Variable", "%s=%s", name, json_string_value(value));
    if (json_array_size(gpus) > 0)
        add_ordinals(variables, out);
    for (size_t i = 0; i < json_array_size(gpus); i++)
        add_gpu(json_array_get(gpus, i), out);
    tkn_text_add(out, "\n");
    add_libraries(json_object_get(environment, "libraries"), out);
}
