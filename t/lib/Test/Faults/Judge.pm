package Test::Faults::Judge;
use v5.26;
use Moo;
use experimental 'signatures';

# Judges a round by what clients were told, what the servers hold, and what the product claimed. No I/O.

use List::Util qw(any first max min none uniq);

use constant { SILENT_SECONDS => 3, LOOK_SECONDS => 0.25, HOLDER_ANSWER_SECONDS => 5 };

# The voters are the replicas that a master has directly, in a whole cluster.
has [qw(ping_interval voters first_master healed_at ended_at)] => ( is => 'ro', required => 1 );

# acks        { id, server, sent, time }: when the commit was asked for, and when it was acknowledged
# failovers   { old, from, until, verdict, is_fenced, logs => { HOST => an object whose ids are those in its logs } }
# promotions  a server's name for each time that it was made the master
# stops       { server, time, how }: a mysqld was declared dead, ended or frozen
# statuses    { from, until, is_good }, of masterha_ctl status
# strays      the servers that do not replicate from the master in the end
# outputs     all that the product has written
# troubles    { kind, server, from, until }, which the run has caused. The kinds are:
#     down        its mysqld was struck           unseen      the manager could not reach its host
#     apart       it was cut from a server        no_manager  the manager was struck
#     unwatched   it was not monitored            no_node     its node or sshd was struck
#     unsynced    it did not sync its commits  reset       its binlog was reset
has [qw(acks failovers promotions stops statuses strays outputs troubles)] => ( is => 'ro', default => sub { [] } );

# In the end, by the name of the master and of each server that follows it: its transactions, as
# { ID => { stored_rows, found, parts, sum } }; and for the latter their channels' options.
has [qw(contents options wanted_options)] => ( is => 'ro', default => sub { {} } );
has master                                => ( is => 'ro' );

# An operator has promoted a server by hand. The plan called for a failover, and none came.
has [qw(is_taken_over missed_failover)] => ( is => 'ro', default => 0 );

# What the first master had, unless an operator has interfered: 'lossless', 'timed' or false. Whether the last one has it on.
has [qw(semi_sync ends_with_semi_sync)] => ( is => 'ro', default => 0 );

has [qw(_overlaps _lost)] => ( is => 'lazy' );

# The limits that docs/safety.md states, and no others.

# "Privileged accounts": read_only does not stop them on MariaDB. A session that began on the master must be ended all the same.
sub must_ask_at_login ( $build, $is_privileged ) { return $build eq 'mariadb' && $is_privileged }

# "Not promised": a master that was not monitored may stay unfenced, and the report says so. It may say otherwise if the
# lease's holder or its session was struck just as the master was cut off.
sub _was_left_unfenced ( $self, $server ) {
    my $arming_seconds = 3 + 6 * $self->ping_interval;
    for my $failover ( grep { $_->{old} eq $server } $self->failovers->@* ) {
        my $had = sub ($kind) { $self->_had( $kind, $server, $failover->{from} - $arming_seconds, $failover->{from} ) };
        return 1 if !$failover->{is_fenced} && ( $had->('unwatched') || $had->('no_manager') );
        return 1 if $had->('no_node') && $had->('apart') && $self->_was_struck_in_a_cut($server);
    }
    return 0;
}

# The manager learns of a frozen holder when the next renewal has gone unanswered.
sub _was_struck_in_a_cut ( $self, $server ) {
    my @own        = grep    { $_->{server} eq $server } $self->troubles->@*;
    my $struck_at  = max map { $_->{from} } grep { $_->{kind} eq 'no_node' } @own;
    my $noticed_at = $struck_at + $self->ping_interval + HOLDER_ANSWER_SECONDS + LOOK_SECONDS;
    return any { $_->{kind} eq 'apart' && $_->{from} <= $noticed_at && $_->{until} >= $struck_at } @own;
}

# "Not promised": a reset of the binlog after the last ping is not seen if the host is then lost.
sub _was_reset_unseen ( $self, $server ) {
    my $seconds = $self->ping_interval + LOOK_SECONDS;
    return any {
               $_->{kind} eq 'reset'
            && $_->{server} eq $server
            && $self->_had( unseen => $server, $_->{from}, $_->{from} + $seconds )
    } $self->troubles->@*;
}

# "Two managers": the product stops when someone else promotes a server. What that one lacks, and who follows it, is theirs.
sub _is_operators_affair ($self) { return $self->is_taken_over }

# Returns { KIND => what was seen }.
sub failures ($self) {
    my %found = (
        $self->_two_writers,
        $self->_damage,
        $self->_differences,
        $self->_needless_stops,
        $self->_perl_warnings,
        $self->_is_operators_affair ? () : ( $self->_losses, $self->_unhealed ),
        $self->missed_failover
        ? ( no_failover => 'the master was gone, and nothing stood in the way of a failover' )
        : (),
    );
    return { %found, $self->_false_status( \%found ) };
}

sub lost_count ($self) { return scalar $self->_lost->@* }

sub _had ( $self, $kind, $server, $from, $until ) {
    return
        any { $_->{kind} eq $kind && $_->{server} eq $server && $_->{from} <= $until && $_->{until} >= $from }
        $self->troubles->@*;
}

sub _some (@ids) {
    return @ids . ', such as ' . join ' ', ( sort { $a <=> $b } @ids )[ 0 .. min 2, $#ids ];
}

# Commits that were asked of a server after its successor had acknowledged one. It may write again once it is promoted again.
sub _build__overlaps ($self) {
    my ( $writer, $since, %has_written, %terms, @overlaps ) = ( $self->first_master, 0, $self->first_master => 1 );
    $terms{$_}++ for $self->promotions->@*;
    for my $ack ( sort { $a->{sent} <=> $b->{sent} } $self->acks->@* ) {
        my $server = $ack->{server};
        if ( $server eq $writer ) { $since = min( $since, $ack->{time} ); next }
        next if $has_written{$server} && $ack->{sent} <= $since;
        if ( ( $terms{$server}-- // 0 ) > 0 || !$has_written{$server} ) {
            ( $writer, $since, $has_written{$server} ) = ( $server, $ack->{time}, 1 );
        }
        else { push @overlaps, { %$ack, beside => $writer } }
    }
    return \@overlaps;
}

sub _two_writers ($self) {
    my @acks = grep { !$self->_was_left_unfenced( $_->{server} ) } $self->_overlaps->@* or return;
    return two_writers => "$acks[0]{server} acknowledged commits after $acks[0]{beside} had begun to: "
        . _some( map { $_->{id} } @acks );
}

sub _build__lost ($self) {
    my $kept = $self->contents->{ $self->master // q{} } or return [];
    return [ grep { !$kept->{ $_->{id} } } $self->acks->@* ];
}

sub _losses ($self) {
    my %ids;
    for my $ack ( $self->_lost->@* ) {
        my ( $kind, $why ) = $self->_blame($ack) or next;
        push $ids{$kind}{$why}->@*, $ack->{id};
    }
    return map {
        my $by_reason = $ids{$_};
        $_ => join '; ', map { "$_: " . _some( $by_reason->{$_}->@* ) } sort keys %$by_reason;
    } keys %ids;
}

# Nothing, if some failover could not have saved this commit and did not deny that.
sub _blame ( $self, $ack ) {
    my $server    = $ack->{server};
    my @failovers = grep { $_->{until} >= $ack->{sent} } $self->failovers->@*;
    if ( !@failovers ) {
        return if $self->_was_left_unfenced($server) || $self->_has_forgotten($ack);
        return lost => "acknowledged by $server, and lost with no failover";
    }
    my @honest = grep { $_->{verdict} ne 'none lost' || $self->_was_reset_unseen($server) } @failovers;
    return false_verdict => "acknowledged by $server, and lost under 'none lost'" if !@honest;
    return lost          => "acknowledged by $server under lossless semi-sync"    if $self->_was_lossless($server);
    my @holders = map { scalar $self->_holder( $_, $ack->{id} ) } @honest;
    return if any { !defined } @holders;
    return lost => "lost, although the logs of $holders[0] were in reach";
}

# Then a replica has every acknowledged commit, as long as the replicas and their logs are left alone.
sub _was_lossless ( $self, $server ) {
    return
           $self->semi_sync eq 'lossless'
        && $server eq $self->first_master
        && none { $_->{kind} eq 'binlog' || $_->{server} ne $server && $_->{kind} =~ /\A(?:down|unseen)\z/ }
        $self->troubles->@*;
}

# A server that does not sync loses commits in its own crash.
sub _has_forgotten ( $self, $ack ) {
    return ( none { !$self->_had( $_, $ack->{server}, $ack->{sent}, $self->ended_at ) } qw(unsynced down) )
        && none { $_->{ $ack->{id} } } values $self->contents->%*;
}

sub _holder ( $self, $failover, $id ) {
    my @time = $failover->@{qw(from until)};
    return first {
               !$self->_had( unseen => $_, @time )
            && ( $_ eq $failover->{old} || !$self->_had( down => $_, @time ) )
            && ( $self->{ids_in}{ $failover->{logs}{$_} } //= $failover->{logs}{$_}->ids )->{$id}
    } sort keys $failover->{logs}->%*;
}

sub _damage ($self) {
    my %found;
    for my $server ( sort keys $self->contents->%* ) {
        my $stored = $self->contents->{$server};
        my %ids    = (
            repeated => [ grep { $stored->{$_}{stored_rows} > $stored->{$_}{found} } keys %$stored ],
            partial  => [ grep { $stored->{$_}{found} < $stored->{$_}{parts} } keys %$stored ],
        );
        $found{$_} //= "transactions on $server: " . _some( $ids{$_}->@* ) for grep { $ids{$_}->@* } keys %ids;
    }
    return %found;
}

sub _differences ($self) {
    my ( $contents, $options, $wanted, %found ) = ( $self->contents, $self->options, $self->wanted_options );
    my $master = $contents->{ $self->master // q{} } or return;
    my $text   = sub ($stored) { $stored ? "@$stored{qw(stored_rows sum)}" : q{} };
    for my $server ( sort keys %$contents ) {
        my $own = $contents->{$server};
        my @ids = grep { $text->( $master->{$_} ) ne $text->( $own->{$_} ) } uniq keys %$master, keys %$own;
        $found{different_data} //= sprintf 'transactions between %s and %s: %s; %d are missing on %2$s, and %d on %1$s',
            $self->master, $server, _some(@ids), scalar( grep { !$own->{$_} } @ids ),
            scalar grep { !$master->{$_} } @ids
            if @ids;
    }
    for my $server ( sort keys %$options ) {
        my @names = grep { ( $options->{$server}{$_} // q{} ) ne ( $wanted->{$_} // q{} ) } sort keys %$wanted;
        $found{lost_options} .= "the channel of $server has another " . join( ' and ', @names ) . '. ' if @names;
    }
    return %found;
}

# Losing only the manager, or only the replicas, never stops a master; nor does the manager with up to half of the voters.
sub _needless_stops ($self) {
    my %was_master = map { $_ => 1 } $self->first_master, $self->promotions->@*;
    my $stop       = first {
        my ( $server, $time ) = $_->@{qw(server time)};
        my @troubles = grep     { $_->{from} <= $time } $self->troubles->@*;
        my %own      = map      { $_->{kind} => 1 } grep { $_->{server} eq $server } @troubles;
        my $down     = uniq map { $_->{server} } grep    { $_->{kind} eq 'down' } @troubles;
        my $is_alone = $own{apart} || $down && 2 * $down > $self->voters - ( $server ne $self->first_master );
        $was_master{$server} && !$own{down} && !( ( $own{unseen} || $own{no_manager} ) && $is_alone );
    } $self->stops->@*;
    return $stop ? ( healthy_master_stopped => "$stop->{server} was $stop->{how}" ) : ();
}

sub _unhealed ($self) {
    my $since = max( $self->healed_at, $self->ended_at - SILENT_SECONDS );
    return no_writer => 'no commit is acknowledged, although all faults are healed'
        if none { $_->{time} >= $since } $self->acks->@*;
    return not_whole => 'not replicating from one master: ' . join ' ', $self->strays->@* if $self->strays->@*;
    return lost_semi_sync => 'it was on, and the master has it off' if $self->semi_sync && !$self->ends_with_semi_sync;
    my $status = $self->statuses->[-1];
    return $status && $status->{is_good} ? () : ( bad_status => 'the cluster is whole, but its status is not good' );
}

sub _perl_warnings ($self) {
    my ($line) = map { /^(.* at \S+ line \d+.*)/m } $self->outputs->@*;
    return defined $line ? ( perl_warning => $line ) : ();
}

# The manager has a routine check's time to notice. It has that anew once the master is back from a fault.
sub _false_status ( $self, $found ) {
    my $grace = 2 + 10 * $self->ping_interval;
    my $first = min( $self->ended_at, map { $_->{time} } $self->acks->@* );
    my @outages =
        grep { $_->{kind} =~ /\A(?:down|unseen)\z/ && $_->{server} eq ( $self->master // q{} ) } $self->troubles->@*;
    for my $status ( grep { $_->{is_good} } $self->statuses->@* ) {
        my ( $from, $until ) = ( $status->{from} - $grace, $status->{until} );
        my $due = max $until, map { $_->{until} + $grace } grep { $_->{until} <= $status->{from} } @outages;
        return false_status => "it was good after $grace s with no commit"
            if $first < $from && none { $_->{time} >= $from && $_->{time} <= $due } $self->acks->@*;
        return false_status => "it was good after $grace s with two writers"
            if ( any { $_->{time} < $from } $self->_overlaps->@* ) && any { $_->{sent} > $until } $self->_overlaps->@*;
    }
    my @kinds = grep { $found->{$_} } qw(lost false_verdict repeated partial different_data no_writer not_whole);
    my $last  = $self->statuses->[-1];
    return @kinds && $last && $last->{is_good} ? ( false_status => "it is good in spite of: @kinds" ) : ();
}

1;
