// Makes a kernel's extern "C" functions callable from Python, with the types that the compiler sees.
//
// A call costs about 0.1 us an argument, several times less than through ctypes. The few functions of CPython's
// stable ABI that it needs are declared here, so that a build needs no Python headers.
#pragma once

namespace kernelqd_bind {

struct Object;
extern "C" {
extern char none asm("_Py_NoneStruct");
Object* call_method(Object*, Object*, ...) asm("PyObject_CallMethodObjArgs");
Object* intern(const char*) asm("PyUnicode_InternFromString");
Object* build_value(const char*, ...) asm("Py_BuildValue");
Object* format_error(Object*, const char*, ...) asm("PyErr_Format");
Object* error_occurred() asm("PyErr_Occurred");
extern Object* type_error asm("PyExc_TypeError");
extern Object* overflow_error asm("PyExc_OverflowError");
long long as_integer(Object*) asm("PyLong_AsLongLong");
double as_double(Object*) asm("PyFloat_AsDouble");
void* as_address(Object*) asm("PyLong_AsVoidPtr");
void release(Object*) asm("Py_DecRef");
void* drop_gil() asm("PyEval_SaveThread");
void take_gil(void*) asm("PyEval_RestoreThread");
}

struct Method {  // PyMethodDef
    const char* name;
    Object* (*call)(Object*, Object* const*, long);
    int flags = 0x80;  // METH_FASTCALL
    const char* doc = nullptr;
};

template <class T> constexpr bool is_real = false;
template <> inline constexpr bool is_real<float> = true;
template <> inline constexpr bool is_real<double> = true;
template <class T> constexpr bool is_void = false;
template <> inline constexpr bool is_void<void> = true;

template <class T>
struct Argument {
    static T from(Object* given) {
        if constexpr (is_real<T>) {
            return T(as_double(given));
        } else {
            long long value = as_integer(given);
            if (static_cast<long long>(T(value)) != value && !error_occurred())
                format_error(overflow_error, "%lld does not fit the kernel's %d-byte integer", value, int(sizeof(T)));
            return T(value);
        }
    }
};

template <class T>
struct Argument<T*> {  // A tensor, or None for a null pointer.
    static T* from(Object* given) {
        static Object* data_ptr = intern("data_ptr");
        if (given == reinterpret_cast<Object*>(&none)) return nullptr;
        Object* address = call_method(given, data_ptr, nullptr);
        if (!address) return nullptr;
        void* pointer = as_address(address);
        release(address);
        return static_cast<T*>(pointer);
    }
};

template <class Result>
struct Launch {  // A constructor, since only braces convert the arguments in order.
    Object* result = nullptr;

    template <class... Args>
    Launch(Result (*function)(Args...), Args... args) {
        if (error_occurred()) return;
        void* thread = drop_gil();
        if constexpr (is_void<Result>) {
            function(args...);
            take_gil(thread);
            result = build_value("");
        } else {
            Result value = function(args...);
            take_gil(thread);
            result = is_real<Result> ? build_value("d", double(value)) : build_value("L", (long long)value);
        }
    }
};

template <class Result, class... Args>
Object* call(const char* name, Result (*function)(Args...), Object* const* given, long count) {
    if (count != long(sizeof...(Args)))
        return format_error(type_error, "%s takes %d arguments, not %ld", name, int(sizeof...(Args)), count);
    return Launch<Result>{function, (error_occurred() ? Args{} : Argument<Args>::from(*given++))...}.result;
}

}  // namespace kernelqd_bind

// The volatile keeps the kernel a function of its own, which is what its descriptors are read from.
#define KERNELQD_BIND(name)                                                                             \
    extern "C" {                                                                                        \
    kernelqd_bind::Method kernelqd_method_##name = {                                                    \
        #name, [](kernelqd_bind::Object*, kernelqd_bind::Object* const* kernelqd_given, long kernelqd_count) { \
            auto* volatile kernelqd_function = &::name;                                                 \
            return kernelqd_bind::call(#name, kernelqd_function, kernelqd_given, kernelqd_count);       \
        }};                                                                                             \
    }
