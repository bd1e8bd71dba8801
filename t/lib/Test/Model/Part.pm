package Test::Model::Part;
use v5.26;
use warnings;
use experimental 'signatures';

# Lets a search run the product's own objects. Each state of such an object gets a number. A step may learn about the
# world, or change it, only through ask; so what it did once for the same state and answers need not be run again.

use Exporter 'import';
use List::Util            qw(max);
use MasterHA::Node::Clock ();
use Scalar::Util          qw(looks_like_number refaddr reftype);
use Storable              qw(freeze thaw);

our @EXPORT_OK = qw(age ask NOW);

# The clock stands still, and it is the times in the objects that move.
use constant NOW => 1_000_000;

BEGIN {
    die "Test::Model must be loaded before the product\n" if $INC{'MasterHA/Fence/Lease.pm'};
    no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
    *MasterHA::Node::Clock::now        = sub () { NOW };
    *MasterHA::Node::Clock::wait_until = sub ( $, $condition ) { $condition->() || undef };
}

# For each key that holds a time: the age in seconds from which no rule tells it from an older one.
my %OLDEST = (
    ( map { $_ => 0 } qw(_begun_at _confirmed_at _next_thaw alive_at born_at next_at next_look since until) ),
    _asked_at => 1,
    ( map { $_ => 3 } qw(at clock heard_at quiet_since) ),
    renewed_at => 4,
    _started   => 12,
);

my %IS_TIMELESS = map { $_ => 1 } qw(_known checkup config latest terms);

my $oracle;

# The question is the name of a method of the world, and its arguments. The answer is a string.
sub ask (@question) {
    return $oracle->( join "\t", @question );
}

# Lets time pass for everything that $data refers to.
sub age ( $data, $seen = {} ) {
    return                                        if $seen->{ refaddr $data }++;
    return map { ref && age( $_, $seen ) } @$data if reftype $data eq 'ARRAY';
    for my $key ( keys %$data ) {
        if    ( exists $OLDEST{$key} )                     { $data->{$key}-- }
        elsif ( ref $data->{$key} && !$IS_TIMELESS{$key} ) { age( $data->{$key}, $seen ) }
    }
    return;
}

sub new ($class) {
    return bless { frozen => [], numbers => {}, steps => [] }, $class;
}

sub number_of ( $self, $data ) {
    return $self->{numbers}{ _text( $data, {} ) } //= push( @{ $self->{frozen} }, freeze($data) ) - 1;
}

sub data_of ( $self, $number ) {
    return thaw( $self->{frozen}[$number] );
}

# Calls a method, which may have arguments after tabs. Returns the number of the state after it.
sub step ( $self, $number, $call, $world ) {
    my ( $node, @known ) = \$self->{steps}[$number]{$call};
    while ( ref $$node ) {
        my ( $question, $branches, $method, @arguments ) = @$$node;
        push @known, $question, scalar $world->$method(@arguments);
        $node = \$branches->{ $known[-1] };
    }
    return $$node // $self->_run( $number, $call, $world, $node, @known );
}

sub _run ( $self, $number, $call, $world, $node, @known ) {    ## no critic (ProhibitManyArgs)
    my $outer = $oracle;
    $oracle = sub ($question) {
        return shift @known eq $question ? shift @known : die "'$call' does not repeat itself at '$question'" if @known;
        my ( $method, @arguments ) = split /\t/, $question, -1;
        my $answer = $world->$method(@arguments);
        $$node = [ $question, {}, $method, @arguments ];
        $node  = \$$node->[1]{$answer};
        return $answer;
    };
    my ( $object, $method, @arguments ) = ( $self->data_of($number), split /\t/, $call );
    $object->$method(@arguments);
    $oracle = $outer;
    return $$node = $self->number_of($object);
}

# Equal for equal data, with the same things shared. It also rounds up the times that are too old to matter.
sub _text ( $data, $seen ) {
    return "\@$seen->{ refaddr $data }" if $seen->{ refaddr $data };
    $seen->{ refaddr $data } = 1 + keys %$seen;
    return '[' . join( ',', map { ref ? _text( $_, $seen ) : $_ // '~' } @$data ) . ']' if reftype $data eq 'ARRAY';
    return $data->{text} if $data->{terms} && $data->{text};    # an offer of Fence::Lease, which spells itself
    my $text = '{';
    for my $key ( sort keys %$data ) {
        my $value = $data->{$key} // next;
        if    ( ref $value )           { $value = _text( $value, $seen ) }
        elsif ( exists $OLDEST{$key} ) { $value = $data->{$key} = max( $value, NOW - $OLDEST{$key} ) }
        elsif ( looks_like_number($value) && abs( $value - NOW ) < 100 ) {
            die "Test::Model::Part does not know how long the time in '$key' matters";
        }
        $text .= "$key=$value," if $value;
    }
    return "$text}";
}

1;
