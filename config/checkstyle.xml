<?xml version="1.0"?>
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN"
  "https://checkstyle.org/dtds/configuration_1_3.dtd">
<!-- Layout is Spotless's job; these rules catch what a formatter cannot. -->
<module name="Checker">
  <module name="FileLength"><property name="max" value="600"/></module>
  <module name="TreeWalker">
    <module name="AvoidStarImport"/>
    <module name="ConstantName"/>
    <module name="DefaultComesLast"/>
    <module name="EmptyCatchBlock"><property name="commentFormat" value="\w"/></module>
    <module name="EmptyStatement"/>
    <module name="EqualsHashCode"/>
    <module name="FallThrough"/>
    <module name="HideUtilityClassConstructor"/>
    <module name="IllegalImport"/>
    <module name="LocalVariableName"/>
    <module name="MemberName"/>
    <module name="MethodLength"><property name="max" value="90"/></module>
    <module name="MethodName"/>
    <module name="ModifierOrder"/>
    <module name="MultipleVariableDeclarations"/>
    <module name="NeedBraces"/>
    <module name="NestedIfDepth"><property name="max" value="3"/></module>
    <module name="NoFinalizer"/>
    <module name="OneTopLevelClass"/>
    <module name="ParameterName"/>
    <module name="SimplifyBooleanExpression"/>
    <module name="SimplifyBooleanReturn"/>
    <module name="StringLiteralEquality"/>
    <module name="TypeName"/>
    <module name="UnusedImports"/>
    <module name="UnusedLocalVariable"/>
    <module name="UpperEll"/>
  </module>
</module>
