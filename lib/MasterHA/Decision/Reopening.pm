package MasterHA::Decision::Reopening;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util                      qw(first);
use MasterHA::Decision::CrashDamage qw(crash_damage);

our @EXPORT_OK = qw(why_not_reopen leftover_channel lost_in_crash how_to_reopen);

# May a master that has restarted behind its fence take writes again? Only if nobody can have been promoted.
#
# Takes { topology, id, facts (from when it was armed), last_move, has_journal, has_watched (we armed it ourselves) },
# and { checked }, the topology of the check that found the restart.
sub why_not_reopen (%case) {
    my ( $topology, $facts, $move ) = @case{qw(topology facts last_move)};
    my $master = $topology->master;
    return 'a failover or a switchover is unfinished' if $case{has_journal};
    return 'it is no longer the one master of the replicas'
        if !$master || !$master->is_alive || $master->id ne $case{id};

    # The lease is for the process that the check found.
    my ( $now, $then ) = map { $_->master->variable('start_mark') // q{} } $topology, $case{checked} // $topology;
    return 'it has restarted again since the last check' if $now ne $then;

    my $promoted = $move && $move->{commit}{new_master};
    return "$promoted->{label} has been promoted since"
        if $promoted && $promoted->{id} ne $case{id} && $move->{id} ne ( $facts->{last_move} // q{} );

    my $writer = first { $_->is_alive && $_->is_writable } $topology->strays,
        map { $_->snapshot } grep { !$_->channel->receiver_runs } $topology->replicas;
    return $writer->label . ' is writable and does not replicate from it' if $writer;

    my %was_stray = map  { $_ => 1 } @{ $facts->{strays} // [] };
    my @lost      = grep { !$was_stray{ $_->id } && !$_->config->no_master } $topology->strays;
    my $doubt     = first { $_->is_alive || !$case{has_watched} } @lost or return undef;
    return $doubt->label . ( $doubt->is_alive ? ' has left it' : ' cannot be asked' ) . ', and may have been promoted';
}

# The channel that a switchover could not remove from the master, because that mysqld ended: the new master's, or the old
# one's if it was undone. Takes the survey, the { id, start_mark } of the master before its restart, and the last move.
# If the other of the two has left it, that one may have been promoted.
sub leftover_channel ( $survey, $known, $move ) {
    return undef if !$move || !defined $move->{channel_left_by};
    my ( $old, $new ) = ( $move->{old_master}{id}, $move->{chosen} );
    my ( $id, $other_id, $name ) =
        $move->{commit}
        ? ( $new, $old, $move->{replicas}{$new}{channel}{name} )
        : ( $old, $new, $move->{old_origin}{channel_name} );
    return undef if $id ne $known->{id} || $move->{channel_left_by} ne $known->{start_mark};
    my ( $master, $other ) = map { $survey->snapshot($_) } $id, $other_id;
    return undef if !$other || !$other->is_alive || $other->is_writable;
    my $channel = $survey->channel_to( $other, $master ) && $survey->channel_to( $master, $other );
    return $channel && $channel->name eq $name ? $channel : undef;
}

# What the master's crash has taken from it, so that new writes would set it apart from its replicas. Takes the ends of its
# binlog files, and the facts of crash_damage. Returns undef, or { why, has_whole_binlog }.
sub lost_in_crash ( $topology, $file_ends, %facts ) {
    my $damage = crash_damage(%facts) // return undef;
    my %end_of = map { $_->{file} => $_->{pos} } @$file_ends;
    my $ahead  = first {
        grep { $_ && $_->{pos} > ( $end_of{ $_->{file} } // $_->{pos} ) } $_->channel->read, $_->channel->executed
    } $topology->replicas;
    return { why => 'its crash has cut off the end of its binlog, which ' . $ahead->label . ' had received' } if $ahead;
    return undef if !grep { $_ == 0 } @{ $facts{flush_log} };
    return {
        why              => ( $facts{crashed} ? 'it has crashed' : 'it may have crashed' ) . ", and $damage->{why}",
        has_whole_binlog => !!( $facts{crashed} && $facts{same_boot} )
    };
}

# Without a full stop.
sub how_to_reopen ( $config_path, $file ) {
    my $reset = $file =~ /[.]txt\z/ ? ', run RESET PERSIST for read_only and super_read_only,' : q{};
    return "masterha_manager --conf=$config_path reopens it if nobody has been promoted. "
        . "By hand: remove $file on its host$reset and restart it";
}

1;
