package MasterHA::Class;
use v5.26;
use warnings;
use experimental 'signatures';

use Carp ();
use Import::Into;
use Moo ();

# The preamble of every manager class: Moo, Perl 5.26 features, signatures and a strict constructor.
sub import ($class) {
    my $target = caller;
    Moo->import::into($target);
    feature->import::into( $target, ':5.26' );
    experimental->import::into( $target, 'signatures' );    # after Moo, which turns the warning back on

    # Moo drops a misspelt argument silently, and MooX::StrictConstructor is not in EPEL.
    no strict 'refs';                                       ## no critic (ProhibitNoStrict)
    *{"${target}::BUILDARGS"} = \&_known_arguments;
    _check_types_by_call($target);
    return;
}

# Moo would generate and compile the code of each check anew in every accessor and constructor, which costs start-up
# time and memory.
sub _check_types_by_call ($target) {
    my $has = $target->can('has');
    no strict 'refs';          ## no critic (ProhibitNoStrict)
    no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
    *{"${target}::has"} = sub ( $name, %spec ) {
        my $type = $spec{isa};
        $spec{isa} = sub ($value) { $type->check($value) or $type->assert_valid($value) }
            if $type;
        return $has->( $name, %spec );
    };
    return;
}

sub _known_arguments ( $class, %arguments ) {
    my @unknown = grep { !$class->can($_) } sort keys %arguments;
    Carp::croak("$class has no attribute @unknown") if @unknown;
    return \%arguments;
}

1;
