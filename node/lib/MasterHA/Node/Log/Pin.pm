package MasterHA::Node::Log::Pin;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Keeps relay logs safe from purging and CHANGE MASTER by giving each a second name.
# The links lie beside the logs: a directory inside a datadir would show up as a database.

use Exporter 'import';
use MasterHA::Node::Log::Directory qw(log_files pin_suffix);

our @EXPORT_OK = qw(pin_logs unpin_logs);

# Dies, leaving no link behind, if it cannot pin every file. A complete pin is kept as it is: by now the live files
# may hold a later stream.
sub pin_logs ( $logs, $tag ) {
    my ( $dir, $stem, $suffix ) = ( @$logs{qw(dir stem)}, pin_suffix($tag) );
    return if -e _marker( $logs, $tag );
    unpin_logs( $logs, $tag );
    my @files = log_files( $dir, $stem ) or die "no relay log $stem.* in $dir\n";

    # The marker is one more link, made last: it needs no free space, and shows that no kill came between.
    for my $link ( ( map { [ $_->{path}, "$_->{path}$suffix" ] } @files ),
        [ $files[-1]{path}, _marker( $logs, $tag ) ] )
    {
        next if link $link->[0], $link->[1];
        my $error = "cannot link $link->[0] to $link->[1]: $!";
        unpin_logs( $logs, $tag );
        die "$error\n";
    }
    return;
}

sub unpin_logs ( $logs, $tag ) {
    my @links = map { $_->{path} } log_files( @$logs{qw(dir stem)}, pin_suffix($tag) );
    for my $path ( _marker( $logs, $tag ), @links ) {
        unlink $path or $!{ENOENT} or die "cannot remove $path: $!\n";
    }
    return;
}

sub _marker ( $logs, $tag ) {
    return "$logs->{dir}/$logs->{stem}.pinned" . pin_suffix($tag);
}

1;
