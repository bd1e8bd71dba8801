package MasterHA::Class;
use v5.26;
use warnings;
use experimental 'signatures';

use Carp ();
use Import::Into;
use Moo             ();
use Sub::Defer      ();
use Types::Standard qw(InstanceOf);

my @types;

# The preamble of every manager class: Moo, Perl 5.26 features, signatures and a strict constructor.
# An isa is a type, or the name of a class. With `from`, that class is built from the owner's attributes of those names.
sub import ($class) {
    my $target = caller;
    Moo->import::into($target);
    feature->import( ':5.26', 'signatures' );
    warnings->unimport('experimental::signatures');    # after Moo, which turns the warning back on

    my ( $moo_has, $moo_extends ) = map { $target->can($_) } qw(has extends);

    # A subclass without attributes would get its constructor only at its first use, which compile_all cannot foresee.
    my $extends =
        sub (@parents) { $moo_extends->(@parents); $moo_has->( _nothing => is => 'bare', init_arg => undef ) };
    my $has =
        sub ( $names, %spec ) { $moo_has->( $_, _checked_by_call( $_, %spec ) ) for ref $names ? @$names : $names };
    no strict 'refs';                                  ## no critic (ProhibitNoStrict)
    no warnings 'redefine';                            ## no critic (ProhibitNoWarnings)
    ( *{"${target}::BUILDARGS"}, *{"${target}::has"}, *{"${target}::extends"} ) =
        ( \&_known_arguments, $has, $extends );
    return;
}

# Moo and Type::Tiny compile each constructor and check at its first use, which takes up to 3 ms.
sub compile_all ($class) {
    $_->compiled_check for splice @types;
    return Sub::Defer::undefer_all();
}

# Moo drops a misspelt argument silently, and MooX::StrictConstructor is not in EPEL.
sub _known_arguments ( $class, %arguments ) {
    my @unknown = grep { !$class->can($_) } sort keys %arguments;
    Carp::croak("$class has no attribute @unknown") if @unknown;
    return \%arguments;
}

# Moo compiles an isa anew into every accessor and constructor, which costs a manager 11 MB and 0.13 s.
# So the type is checked by a trigger instead, and where a default is built.
sub _checked_by_call ( $name, %spec ) {
    my $type = delete $spec{isa} or return %spec;
    if ( my $names = delete $spec{from} ) {
        return %spec, default => sub ($self) {
            $type->new( map { $_ => $self->$_ } @$names );
        };
    }
    $type = InstanceOf [$type] if !ref $type;
    push @types, $type;
    my $check = sub ( $self, $value ) {
        state $is_valid = $type->compiled_check;
        return $is_valid->($value) ? $value : Carp::croak( ref($self) . "'s $name: " . $type->get_message($value) );
    };
    $spec{trigger} = $check;
    if ( exists $spec{default} && !ref $spec{default} ) {
        $type->assert_valid( $spec{default} );
        return %spec;
    }
    my $builder = delete $spec{default} // delete $spec{builder} // ( $spec{is} eq 'lazy' );
    return %spec              if !$builder;
    $builder = "_build_$name" if $builder eq '1';
    return %spec, default => sub ($self) { $check->( $self, scalar $self->$builder ) };
}

1;
