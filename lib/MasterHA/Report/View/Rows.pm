package MasterHA::Report::View::Rows;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(server_row finding_row);

# Servers and findings as the view lists them.

# Without a snapshot in $topology, only what the config says is known. The role is the caller's to add.
sub server_row ( $config, $topology = undef ) {
    my $snapshot = $topology && $topology->snapshot( $config->id );
    my %row      = (
        ( map { $_ => $config->$_ } qw(id label hostname ip site downtime) ),
        ( map { $_ => undef } qw(flavor version is_writable source source_address lag delay is_receiving is_applying) ),
        port  => 0 + $config->port,
        state => $snapshot ? $snapshot->state : 'unknown',
        error => $snapshot && $snapshot->error,
    );
    return \%row if $row{state} ne 'alive';
    @row{qw(flavor version is_writable)} = ( $snapshot->flavor, $snapshot->version, $snapshot->is_writable ? 1 : 0 );

    my ($channel) = $topology->channel_within($snapshot) // grep { $_->is_in_use } @{ $snapshot->channels };
    return \%row if !$channel;
    my $source = $topology->source_of($channel);
    return {
        %row,
        source         => $source && $source->id,
        source_address => $channel->source_text,
        lag            => defined $channel->lag ? 0 + $channel->lag : undef,
        delay          => $channel->delay,
        is_receiving   => $channel->is_receiving ? 1 : 0,
        is_applying    => $channel->applier_runs ? 1 : 0,
    };
}

sub finding_row ($finding) {
    return { code => $finding->code, host => $finding->host, text => $finding->text };
}

1;
