package MasterHA::Node::Log::Directory;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Finds the files of a log: STEM.000001 and so on.

use Exporter 'import';
use List::Util qw(any first);
use MasterHA::Node::Log::File;
use MasterHA::Node::Position qw(log_number log_stem);

our @EXPORT_OK = qw(binlog_files relay_files neighbour indexed_numbers pin_logs unpin_logs);

# In order, each as { name, number, path }. The suffix is part of the path only.
sub log_files ( $dir, $stem, $suffix = q{} ) {
    opendir my $listing, $dir or die "cannot list $dir: $!\n";
    my @names = map  { /\A(\Q$stem\E[.]\d{6,})\Q$suffix\E\z/a ? $1 : () } readdir $listing;
    my @files = sort { $a->{number} <=> $b->{number} }
        map { { name => $_, number => log_number($_), dir => $dir, path => "$dir/$_$suffix" } } @names;
    return @files;
}

# The binlogs in the first directory that holds $name or, failing that, any binlog at all.
sub binlog_files ( $logs, $name = undef ) {
    my $stem = defined $name ? log_stem($name) : $logs->{stem} // die "the binlog's name is not known\n";
    my ( @fallback, @reasons );
    for my $dir ( @{ $logs->{dirs} } ) {
        my @files = eval { _require_writer( $logs, $name, log_files( $dir, $stem ) ) };
        push @reasons, $@ =~ s/\n\z//r if $@;
        return @files      if any { !defined $name || $_->{name} eq $name } @files;
        @fallback = @files if !@fallback;
    }
    return @fallback if @fallback;
    die join( '; ', 'no binlog ' . ( $name // "$stem.*" ) . ' in ' . join( ', ', @{ $logs->{dirs} } ), @reasons ), "\n";
}

# Another server's binlogs may have the same names. Only the directory that the master itself named is above doubt.
sub _require_writer ( $logs, $name, @files ) {
    return @files if !@files || !$logs->{writer_id} || $files[0]{dir} eq ( $logs->{own_dir} // q{} );
    my $file   = ( first { $_->{name} eq ( $name // q{} ) } @files ) // $files[-1];
    my $format = eval { MasterHA::Node::Log::File->new( $file->{path} )->format };    # whoever reads it reports a fault
    return @files if !$format || $format->server_id == $logs->{writer_id};
    die "$file->{path} was written by server_id ${\ $format->server_id }, and the master's is $logs->{writer_id}\n";
}

# With last_file, a number: as they were before a later one existed.
sub relay_files ($logs) {
    my $suffix = defined $logs->{pin} ? pin_suffix( $logs->{pin} ) : q{};
    my @files  = log_files( $logs->{dir}, $logs->{stem}, $suffix );
    @files = grep { $_->{number} <= $logs->{last_file} } @files if $logs->{last_file};
    die "no relay log $logs->{stem}.*$suffix in $logs->{dir}\n" if !@files;
    return @files;
}

sub pin_suffix ($tag) {
    die "a pin needs a tag without slashes\n" if ( $tag // q{} ) !~ m{\A[^/\0]+\z};
    return ".masterha-$tag";
}

# The name of the log that comes $distance files later.
sub neighbour ( $name, $distance ) {
    return sprintf '%s.%06d', log_stem($name), log_number($name) + $distance;
}

# The numbers of the logs that the server's index file lists; none if there is no index beside the logs.
sub indexed_numbers ($file) {
    open my $index, '<', "$file->{dir}/" . log_stem( $file->{name} ) . '.index' or return;
    return map { /[.](\d+)\s*\z/a } readline $index;
}

# Keeps relay logs safe from purging and CHANGE MASTER by giving each a second name.
# The links lie beside the logs: a directory inside a datadir would show up as a database.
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
