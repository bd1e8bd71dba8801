package MasterHA::Decision::News;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(all first);

our @EXPORT_OK = qw(news master_news);

# The guard after a failover is lifted once the old master has rejoined.
use constant { SETTLE_SECONDS => 1, GUARD_SECONDS => 30 };

# What has changed since event_script last heard? $told has the troubles that it knows of: an event by subject.
# Each piece of news is { subject, trouble, event, details }: no trouble is good news, and no event is not worth a call.
# What may pass by itself in a moment, as while a replica connects, also has may_pass: the seconds that it must last.

# $seen has servers (as in the cached status, with name, is_old_master and is_busy), writers, obstacles, alarms and
# findings; and is_checked after a whole check, which alone can show that nothing is wrong.
sub news ( $told, $seen ) {
    my @states = (
        ( map { ( _of_presence( $told, $_ ), _of_replication( $seen, $_ ) ) } @{ $seen->{servers} } ),
        _of_writers($seen), _of_alarms( $told, $seen ),
        _of_readiness($seen),
    );
    return grep { ( $told->{ $_->{subject} } // q{} ) ne ( $_->{trouble} // q{} ) } @states;
}

# For when the monitor finds the master dead. Its reason will end the text.
sub master_news ($server) {
    return _bad( "server $server->{name}", master_down => $server, "The master $server->{label} is down" );
}

sub _of_presence ( $told, $server ) {
    my ( $subject, $role, $label ) = ( "server $server->{name}", @$server{qw(role label)} );
    my $was_master = ( $told->{$subject} // q{} ) eq 'master_down';
    if ( $server->{state} eq 'alive' ) {
        return _good( $subject, $was_master ? 'master_up' : 'replica_up', $server, "The master $label is up again." )
            if $role eq 'master';
        return if $was_master && $role ne 'replica';
        return _good( $subject, replica_up => $server, "The replica $label is up." );
    }
    return if $server->{state} eq 'unknown' || $role eq 'master' || $was_master;
    return if $server->{is_old_master} || $server->{downtime};
    return _bad( $subject, replica_down => $server, "The replica $label is down: $server->{error}" =~ s/[.]?\z/./r );
}

sub _of_replication ( $seen, $server ) {
    my ( $subject, $role, $label ) = ( "replication $server->{name}", @$server{qw(role label)} );
    return _good( $subject, undef, $server, q{} ) if $role eq 'master';
    return if $server->{state} ne 'alive' || $role eq 'retired' || $server->{is_busy};
    return _good( $subject, replication_restored => $server, "$label replicates again." )
        if $role eq 'replica' && $server->{is_receiving} && $server->{is_applying};

    # A replica is not to blame for a source that is down.
    my $source =
        first { defined $server->{source} ? $_->{id} eq $server->{source} : $_->{role} eq 'master' }
        @{ $seen->{servers} };
    return if $server->{downtime} || !$source || $source->{state} ne 'alive' && ( $server->{is_applying} // 1 );
    my @causes = grep { ( $_->{host} // q{} ) eq $label && $_->{code} =~ /\A(?:applier_|receiver_|not_a_replica)/ }
        @{ $seen->{findings} };
    my $text = join ' ', "$label does not replicate.", map { $_->{text} } @causes;
    return { %{ _bad( $subject, replication_broken => $server, $text ) }, may_pass => SETTLE_SECONDS };
}

sub _of_writers ($seen) {
    my ( $count, %is_writer ) = ( $seen->{writers}{count}, map { $_ => 1 } @{ $seen->{writers}{ids} } );
    my @writers = grep { $is_writer{ $_->{id} } } @{ $seen->{servers} };
    my ( $labels, @details ) =
        ( join( ' and ', map { $_->{label} } @writers ), writers => [ map { $_->{name} } @writers ] );
    return _good( writers => one_writer => $writers[0], "Only $labels takes writes.", @details ) if $count eq 'one';
    return _bad( writers => two_writers => undef, "$labels each take writes.", @details )        if $count eq 'two';
    return                                                                                       if $count ne 'none';
    return { %{ _bad( writers => no_writer => undef, 'No server takes writes.', @details ) },
        may_pass => SETTLE_SECONDS };
}

sub _of_alarms ( $told, $seen ) {
    my %server = map { $_->{id} => $_ } @{ $seen->{servers} };
    my ( %is_raised, @states );
    for my $alarm ( @{ $seen->{alarms} } ) {
        my $server  = $server{ $alarm->{id} // q{} };
        my $subject = join ' ', alarm => $alarm->{kind}, $server ? $server->{name} : ();
        next if $is_raised{$subject}++;
        push @states, _bad( $subject, alarm => $server, $alarm->{text}, alarm => $alarm->{kind} );
        $states[-1]{may_pass} = SETTLE_SECONDS if $alarm->{kind} eq 'master_read_only'; # it may be about to be reopened
    }
    for my $subject ( $seen->{is_checked} ? grep { /\Aalarm / && !$is_raised{$_} } sort keys %$told : () ) {
        my ( undef, $kind, $name ) = split / /, $subject;
        my $text = join ' ', "The alarm $kind", defined $name ? "about $name" : (), 'is over.';
        push @states, _good( $subject, alarm_cleared => $name && { name => $name }, $text, alarm => $kind );
    }
    return @states;
}

sub _of_readiness ($seen) {
    my @obstacles = @{ $seen->{obstacles} };
    return $seen->{is_checked}
        ? _good( readiness => readiness_restored => undef, 'The manager can fail over again.' )
        : ()
        if !@obstacles;
    my $text    = join ' ', 'The manager could not fail over now.', map { $_->{text} } @obstacles;
    my $seconds = ( all { ( $_->{code} // q{} ) eq 'recent_failover' } @obstacles ) ? GUARD_SECONDS : SETTLE_SECONDS;
    return { %{ _bad( readiness => readiness_lost => undef, $text, obstacles => \@obstacles ) }, may_pass => $seconds };
}

sub _good ( $subject, $event, $server, $text, %more ) {
    my %details = ( %more, server => $server && $server->{name}, text => $text );
    return { subject => $subject, event => $event, details => \%details };
}

sub _bad ( $subject, $event, @details ) {
    return { %{ _good( $subject, $event, @details ) }, trouble => $event };
}

1;
