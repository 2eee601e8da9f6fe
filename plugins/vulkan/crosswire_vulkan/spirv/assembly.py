"""Turns the assembly that `writer` gives into a binary module, as ``spirv-as`` would."""

import struct
from array import array

MAGIC, VERSION = 0x07230203, 0x10500
"""SPIR-V 1.5 is the last in which a sub-group's size is the same throughout a launch by default."""


def _table(pairs: str) -> dict[str, int]:
    return {pair.partition("=")[0]: int(pair.partition("=")[2]) for pair in pairs.split()}


_OPCODES = _table("""
    Extension=10 ExtInstImport=11 ExtInst=12 MemoryModel=14 EntryPoint=15 ExecutionMode=16
    Capability=17 TypeVoid=19 TypeBool=20 TypeInt=21 TypeFloat=22 TypeVector=23 TypeArray=28
    TypeStruct=30 TypePointer=32 TypeFunction=33 ConstantTrue=41 ConstantFalse=42 Constant=43
    Function=54 FunctionParameter=55 FunctionEnd=56 FunctionCall=57
    Variable=59 Load=61 Store=62 AccessChain=65 Decorate=71 MemberDecorate=72
    CompositeConstruct=80 CompositeExtract=81 CompositeInsert=82 ConvertFToU=109
    ConvertFToS=110 ConvertSToF=111 ConvertUToF=112 UConvert=113 SConvert=114 FConvert=115
    ConvertUToPtr=120 Bitcast=124 SNegate=126 FNegate=127 IAdd=128 FAdd=129 ISub=130 FSub=131
    IMul=132 FMul=133 UDiv=134 SDiv=135 FDiv=136 UMod=137 UMulExtended=151 LogicalEqual=164
    LogicalNotEqual=165 LogicalOr=166 LogicalAnd=167 LogicalNot=168 Select=169 IEqual=170
    INotEqual=171 UGreaterThan=172 SGreaterThan=173 UGreaterThanEqual=174
    SGreaterThanEqual=175 ULessThan=176 SLessThan=177 ULessThanEqual=178 SLessThanEqual=179
    FOrdEqual=180 FUnordNotEqual=183 FOrdLessThan=184 FOrdGreaterThan=186
    FOrdLessThanEqual=188 FOrdGreaterThanEqual=190 ShiftRightLogical=194
    ShiftRightArithmetic=195 ShiftLeftLogical=196 BitwiseOr=197 BitwiseXor=198 BitwiseAnd=199
    Not=200 BitFieldInsert=201 BitCount=205
    ControlBarrier=224
    MemoryBarrier=225 AtomicExchange=229 AtomicCompareExchange=230 AtomicIAdd=234
    AtomicSMin=236 AtomicUMin=237 AtomicSMax=238 AtomicUMax=239 AtomicAnd=240 AtomicOr=241
    LoopMerge=246 SelectionMerge=247 Label=248 Branch=249 BranchConditional=250 Return=253
    ReturnValue=254 Unreachable=255 GroupNonUniformBallot=339 GroupNonUniformShuffle=345
    GroupNonUniformShuffleXor=346 SDot=4450 SUDot=4452 TypeCooperativeMatrixKHR=4456
    CooperativeMatrixLoadKHR=4457 CooperativeMatrixMulAddKHR=4459 AtomicFAddEXT=6035
""")
_CAPABILITIES = _table("""
    Shader=1 Float16=9 Float64=10 Int64=11 Int64Atomics=12 Int16=22 Int8=39 GroupNonUniform=61
    GroupNonUniformBallot=64 GroupNonUniformShuffle=65 WorkgroupMemoryExplicitLayoutKHR=4428
    WorkgroupMemoryExplicitLayout8BitAccessKHR=4429
    WorkgroupMemoryExplicitLayout16BitAccessKHR=4430 StorageBuffer16BitAccess=4433
    StorageBuffer8BitAccess=4448 DenormPreserve=4464 SignedZeroInfNanPreserve=4466
    RoundingModeRTE=4467 VulkanMemoryModel=5345 VulkanMemoryModelDeviceScope=5346
    PhysicalStorageBufferAddresses=5347 DotProductInput4x8BitPacked=6018 DotProduct=6019
    BFloat16TypeKHR=5116 BFloat16CooperativeMatrixKHR=5118
    CooperativeMatrixKHR=6022 AtomicFloat32AddEXT=6033 AtomicFloat64AddEXT=6034
""")
_WORDS = _table("""
    PhysicalStorageBuffer64=5348 Vulkan=3 GLCompute=5 LocalSize=17 DenormPreserve=4459
    SignedZeroInfNanPreserve=4461 RoundingModeRTE=4462 MaximallyReconvergesKHR=6023 Input=1
    Workgroup=4 Function=7 PushConstant=9 PhysicalStorageBuffer=5349 Block=2 ArrayStride=6
    BuiltIn=11 Aliased=20 Offset=35 NoContraction=42 NoSignedWrap=4469 WorkgroupId=26
    LocalInvocationIndex=29 SubgroupId=40 SubgroupLocalInvocationId=41 None=0 Inline=1
    Unroll=1 DontUnroll=2 Aligned=2 NonPrivatePointer=32 PackedVectorFormat4x8Bit=0
    RoundEven=2 Trunc=3 FAbs=4 Floor=8 Ceil=9 Exp2=29 Sqrt=31 InverseSqrt=32 UMin=38 SMin=39
    UMax=41 SMax=42 Fma=50 FindUMsb=75 NMin=79 NMax=80 BFloat16KHR=0
""")
_FORMATS = {"%u32": "I", "%u64": "Q", "%f32": "f", "%f64": "d"}


def assemble(text: str) -> bytes:
    words, ids = array("I"), dict[str, int]()
    for line in text.splitlines():
        if not (tokens := line.partition(";")[0].split()):
            continue
        if tokens[0][0] == "%":
            result, _, name, *operands = tokens
            has_type = not name.startswith(("OpType", "OpLabel", "OpExtInstImport"))
            operands.insert(has_type, result)
        else:
            name, *operands = tokens
        start, known = len(words), _CAPABILITIES if name == "OpCapability" else _WORDS
        words.append(_OPCODES[name[2:]])
        for operand in operands:
            if operand[0] == "%":
                words.append(ids.setdefault(operand, len(ids) + 1))
            elif name == "OpConstant":
                words.frombytes(_number(_FORMATS[operands[0]], operand))
            elif operand[0] == '"':
                string = operand[1:-1].encode()
                words.frombytes(string + bytes(4 - len(string) % 4))
            elif operand.isdigit():
                words.append(int(operand))
            else:
                words.append(sum([known[flag] for flag in operand.split("|")]))
        words[start] |= len(words) - start << 16
    return (array("I", [MAGIC, VERSION, 0, len(ids) + 1, 0]) + words).tobytes()


def _number(code: str, text: str) -> bytes:
    """The exponent after the greatest stands for an infinity, or with a fraction for NaN."""
    if code in "IQ":
        return struct.pack(code, int(text))
    if text.endswith("p+128" if code == "f" else "p+1024"):
        text = "nan" if "." in text else "-inf" if text[0] == "-" else "inf"
    return struct.pack(code, float.fromhex(text) if "x" in text else float(text))
