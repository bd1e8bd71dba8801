package Test::Model;
use v5.26;
use warnings;
use experimental 'signatures';

use Test::Model::World;

use Exporter 'import';
use Test::Model::Faults qw(check_routinely faults_of repair);

our @EXPORT_OK = qw(search);

# xt/model describes the model. Takes servers and faults, and optionally:
#   ping_interval, ignore_fail   settings; the latter for every replica
#   kinds, only                  the faults of those kinds, or whose text matches
#   denies                       known limits that are not excused
#   wanted                       a rule: only its breaches count, and the first ends the search
# Returns { states, breaches => { text => trace } }.
sub search (%case) {
    local $ENV{MASTERHA_FATAL_BUGS} = 1;
    local $SIG{__WARN__}            = sub ($warning) { die $warning };
    die "There is no known limit '$_'\n"
        for grep { !/\A(?:unseen|exposed|blind|kept_fence)\z/ } @{ $case{denies} // [] };
    my $self  = bless { %case, seen => {}, breaches => {}, keys => [], trail => [], groups => [] }, __PACKAGE__;
    my $world = Test::Model::World->new( ping_interval => 1, ignore_fail => 0, %case );
    repair($world);
    $self->_is_new_circle( $world, { text => 'a manager starts', from => -1, groups => join q{}, $world->replicas },
        0 );

    # Breadth first, by the number of faults: each round strikes the states that the one before has added.
    my $first = $#{ $self->{keys} };
    for my $faults ( 1 .. $case{faults} ) {
        my $last = $#{ $self->{keys} };
        for my $number ( $first .. $last ) {
            last if $case{wanted} && %{ $self->{breaches} };
            $self->_strike( $number, $faults );
        }
        $first = $last + 1;
    }
    return { states => scalar @{ $self->{keys} }, breaches => $self->{breaches} };
}

sub _faults_of ( $self, $groups ) {
    return @{ $self->{faults_of}{$groups} //=
            [ grep { $_->[0] =~ ( $self->{only} // qr/./ ) } faults_of( $groups, @{ $self->{kinds} // [] } ) ] };
}

sub _strike ( $self, $number, $faults ) {
    my ( $before, $groups ) = ( Test::Model::World->from_key( $self->{keys}[$number] ), $self->{groups}[$number] );
    return if $before->{breach} || $before->{report} eq 'excused';
    $groups = join ' ', $before->replicas if $before->promoted;    # the election has told them apart
    for my $fault ( $self->_faults_of($groups) ) {
        my ( $text, $action, $replicas, $after ) = @$fault;
        my $world = $before->copy;
        $action->( $world, @$replicas ) or next;
        $world->note_fault if $before->{has_more} || $world->{has_more};
        $self->_follow( $world, { text => $text, from => $number, groups => $after }, $faults );
    }
    return;
}

# Lets time pass. Where that goes round in a circle, even after a routine check, the world stays so for good.
sub _follow ( $self, $world, $step, $faults ) {
    my $first = @{ $self->{keys} };
    return if !$self->_is_new_circle( $world, $step, $first );
    if ( check_routinely($world) ) {
        $world->note_fault;
        $step->{text} = 'a routine check runs';
        return if !$self->_is_new_circle( $world, $step, $first );
    }
    return $self->_note( $world, $step->{from} ) if $world->judge_for_good($faults);
    return                                       if $world->is_whole;
    repair($world);
    $world->note_fault if $world->{has_more};
    return $self->_follow( $world, { %$step, text => 'all is repaired' }, $faults + 1 );
}

# Advances up to a state that is known. True if its number is $first or more. $step is { text, from, groups }.
sub _is_new_circle ( $self, $world, $step, $first ) {
    my ( $seen, $text, $key ) = ( $self->{seen}, $step->{text} );
    $world->settle;
    while ( !exists $seen->{ $key = $world->key } ) {
        my $number = $seen->{$key} = push( @{ $self->{keys} }, $key ) - 1;
        ( $self->{trail}[$number], $self->{groups}[$number] ) = ( "$step->{from} $text", $step->{groups} );
        return !$self->_note( $world, $number ) if $world->judge;
        return !!0                              if $world->{report} eq 'excused';
        ( $step->{from}, $text ) = ( $number, $world->{has_more} && !$world->{manager_is_frozen} ? q{} : '+' );
        $world->advance;
    }
    $step->{from} = $seen->{$key};
    return $seen->{$key} >= $first;
}

sub _note ( $self, $world, $number ) {
    return $self->{breaches}{ $world->{breach} } //= $self->_trace($number);
}

sub _trace ( $self, $number ) {
    my ( @steps, $before, $seconds );
    while ( $number >= 0 ) {
        my ( $from, $text ) = split / /, $self->{trail}[$number], 2;
        unshift @steps, [ $text, Test::Model::World->from_key( $self->{keys}[$number] )->summary ];
        $number = $from;
    }
    return join q{}, map {
        my ( $text, $summary ) = @$_;
        $seconds += $text eq '+';
        my $is_news = $text =~ /\w/ || $summary ne $before;
        $before = $summary;
        $is_news ? sprintf( "%3d s  %-52s %s\n", $seconds, $text =~ tr/+//dr, $summary ) : ();
    } @steps;
}

1;
